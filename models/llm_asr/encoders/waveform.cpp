#include "models/llm_asr/encoders/waveform.h"

#include <numeric>

#include "data/audio/audio_file.h"
#include "engine/nn/transfer.h"
#include "models/llm_asr/encoders/convolution.h"
#include "models/llm_asr/encoders/waveform_layers.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

// The model has no limit, but attention grows with the square of the length.
constexpr int64_t kLongestWaveformSeconds = 60;

struct WaveformStage {
  Conv1d convolution;
  int64_t inputs;
  int64_t channels;
};

std::vector<WaveformStage> read_stages(const JsonObject& config) {
  const auto channels = config.get<std::vector<int64_t>>("conv_dim");
  const auto taps = config.get<std::vector<int64_t>>("conv_kernel");
  const auto strides = config.get<std::vector<int64_t>>("conv_stride");
  if (channels.empty() || taps.size() != channels.size() || strides.size() != channels.size())
    config.refuse("conv_dim", "it, conv_kernel and conv_stride must be equally long");
  std::vector<WaveformStage> stages;
  for (std::size_t i = 0; i < channels.size(); ++i) {
    if (std::min({channels[i], taps[i], strides[i]}) < 1)
      config.refuse("conv_dim", "it, conv_kernel and conv_stride must be positive");
    stages.push_back({{taps[i], strides[i]}, i == 0 ? 1 : channels[i - 1], channels[i]});
  }
  return stages;
}

void standardise(std::vector<float>& samples) {
  constexpr double kVarianceEps = 1e-7;  // transformers'
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt(squares / count + kVarianceEps);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

/// A group norm with a group for each channel: over an utterance's time, in fp32.
at::Tensor norm_over_time(const at::Tensor& x, const nn::Norm& norm,
                          const std::vector<int64_t>& lengths) {
  const at::Tensor weight = norm.weight->value.to(at::kFloat);
  const at::Tensor bias = norm.bias->value.to(at::kFloat);
  Tensors utterances = x.split_with_sizes(lengths);
  for (at::Tensor& utterance : utterances) {
    const at::Tensor wide = utterance.to(at::kFloat);
    const at::Tensor centred = wide - wide.mean(0);
    const at::Tensor variance = (centred * centred).mean(0);
    utterance =
        at::addcmul(bias, centred, weight * at::rsqrt(variance + norm.eps)).to(x.scalar_type());
  }
  return at::cat(utterances);
}

class WaveformEncoder final : public Encoder {
 public:
  WaveformEncoder(const JsonObject& config, const JsonObject& front_end)
      : stages_(read_stages(config)),
        layers_(config),
        stage_bias_(config.get("conv_bias", false)),
        norms_each_stage_(config.get<std::string>("feat_extract_norm", "group") == "layer"),
        norms_features_(config.get("feat_proj_layer_norm", true)),
        position_taps_(config.size("num_conv_pos_embeddings")),
        position_groups_(config.size("num_conv_pos_embedding_groups")),
        standardises_(front_end.get("do_normalize", true)) {
    if (!norms_each_stage_) config.expect("feat_extract_norm", "group");
    config.expect("feat_extract_activation", "gelu");
    config.expect("conv_pos_batch_norm", false);
    config.expect("add_adapter", false);
    config.expect("quantization_config", nullptr);
    if (width() % position_groups_ != 0)
      config.refuse("num_conv_pos_embedding_groups", "it must divide hidden_size");
    front_end.expect("sampling_rate", data::kSampleRate);
    front_end.expect("feature_size", 1);
  }

  void add_units(nn::Model& model) const override {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) add_stage(model, stage);
    add_projection(model);
    add_positions(model);
    add_waveform_layers(model, layers_);
  }

  int64_t width() const override { return layers_.shape.width; }
  int64_t max_samples() const override { return kLongestWaveformSeconds * data::kSampleRate; }
  int64_t states(int64_t samples) const override { return rows_after(stages_.size(), samples); }
  bool hears_spectrum() const override { return false; }

  at::Tensor features(std::vector<float> samples, int64_t /*held_samples*/, at::Device device,
                      const Masker& mask) const override {
    constexpr int64_t kMaskedFrame = data::kSampleRate / 100;
    if (standardises_) standardise(samples);
    const at::Tensor waveform = at::tensor(samples);
    const int64_t frames = waveform.size(0) / kMaskedFrame;
    mask(waveform.narrow(0, 0, frames * kMaskedFrame).view({frames, kMaskedFrame}));
    return nn::upload(waveform.unsqueeze(1), device);
  }

  Shape feature_shape(int64_t samples) const override { return {samples, 1}; }

  double cost(int64_t samples) const override {
    const int64_t rows = states(samples);
    int64_t convolutions = rows * width() * (width() / position_groups_) * position_taps_;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const WaveformStage& stage = stages_[i];
      convolutions +=
          rows_after(i + 1, samples) * stage.channels * stage.inputs * stage.convolution.taps;
    }
    return static_cast<double>(convolutions) + layers_.shape.cost(rows, rows);
  }

 private:
  int64_t rows_after(std::size_t stages, int64_t samples) const {
    int64_t rows = samples;
    for (std::size_t i = 0; i < stages; ++i) rows = stages_[i].convolution.outputs(rows);
    return rows;
  }

  void add_stage(nn::Model& model, std::size_t index) const {
    const WaveformStage& stage = stages_[index];
    nn::Unit& unit = model.add_unit(fmt::format("encoder.feature_extractor.conv_layers.{}", index));
    const Linear& linear = Linear::add(model, unit, {stage.inputs, stage.convolution.taps},
                                       {{unit.name + ".conv", stage.channels, stage_bias_}});
    std::optional<nn::Norm> norm;
    if (norms_each_stage_ || index == 0)
      norm = add_layer_norm(model, unit, unit.name + ".layer_norm", stage.channels);

    unit.forward = [&stage, &linear, norm, index, this](const Tensors& input,
                                                        const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      std::vector<int64_t> lengths = audio.frames;
      for (int64_t& length : lengths) length = rows_after(index, length);
      const at::ScalarType type = linear.weights().front()->value.scalar_type();
      at::Tensor x = index == 0 ? audio.features.to(type) : input[0];
      x = linear(stage.convolution.patches(x, lengths));
      if (norm && norms_each_stage_) {
        x = (*norm)(x).value;
      } else if (norm) {
        x = norm_over_time(x, *norm, stage.convolution.outputs(lengths));
      }
      return Tensors{at::gelu(x)};
    };
  }

  void add_projection(nn::Model& model) const {
    const int64_t channels = stages_.back().channels;
    nn::Unit& unit = model.add_unit("encoder.feature_projection");
    std::optional<nn::Norm> norm;
    if (norms_features_)
      norm = add_layer_norm(model, unit, unit.name + ".layer_norm", channels, layers_.eps);
    const Linear& linear =
        Linear::add(model, unit, {channels}, {{unit.name + ".projection", width(), true}});
    unit.forward = [&linear, norm](const Tensors& x, const nn::Batch& batch) {
      return Tensors{linear(norm ? (*norm)(x[0]) : x[0], speech(batch).audio.row_keys)};
    };
  }

  /// Its kernel has weight norm: a length for each tap, times a direction.
  void add_positions(nn::Model& model) const {
    nn::Unit& unit = model.add_unit("encoder.encoder.pos_conv_embed");
    const std::string start = unit.name + ".conv.";
    const std::string direction_name = start + "parametrizations.weight.original1";
    const nn::Parameter& length =
        model.add_parameter(unit, start + "parametrizations.weight.original0",
                            constant_weight({1, 1, position_taps_}, 1));
    const nn::Parameter& direction = model.add_parameter(
        unit, direction_name,
        model.random(direction_name, {width(), width() / position_groups_, position_taps_}, 1));
    const nn::Parameter& bias =
        model.add_parameter(unit, start + "bias", constant_weight({width()}, 0));

    unit.forward = [&, this](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor v = direction.value.to(at::kFloat);
      const at::Tensor inverse_norm =
          at::rsqrt((v * v).sum(at::IntArrayRef{0, 1}, /*keepdim=*/true));
      const at::Tensor kernel = v * (length.value.to(at::kFloat) * inverse_norm);
      const at::Tensor positions =
          convolve_each(x[0], kernel, speech(batch).audio.states, position_taps_ / 2);
      return Tensors{x[0] + at::gelu(positions + bias.value)};
    };
  }

  std::vector<WaveformStage> stages_;
  WaveformLayers layers_;
  bool stage_bias_;
  bool norms_each_stage_;  ///< otherwise only the first, and over time
  bool norms_features_;
  int64_t position_taps_;
  int64_t position_groups_;
  bool standardises_;
};

}  // namespace

bool is_waveform_encoder(const JsonObject& config) {
  const auto type = config.get<std::string>("model_type");
  return type == "wav2vec2" || type == "hubert" || type == "wavlm";
}

std::unique_ptr<Encoder> make_waveform_encoder(const JsonObject& config,
                                               const JsonObject& front_end) {
  return std::make_unique<WaveformEncoder>(config, front_end);
}

std::vector<std::string> waveform_regularisers(const JsonObject& config) {
  std::vector<std::string> keys;
  for (const char* key :
       {"hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout",
        "layerdrop", "mask_time_prob", "mask_feature_prob"}) {
    if (config.get(key, 0.0) != 0) keys.emplace_back(key);
  }
  return keys;
}

}  // namespace shardvox::asr
