#include "models/llm_asr/encoders/whisper.h"

#include <cmath>

#include "engine/nn/linear.h"
#include "models/llm_asr/audio/audio_file.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

class LayerNorm {
 public:
  LayerNorm(nn::Model& model, nn::Unit& unit, const std::string& name, int64_t width)
      : weight_(&model.add_parameter(unit, name + ".weight", constant_weight({width}, 1))),
        bias_(&model.add_parameter(unit, name + ".bias", constant_weight({width}, 0))) {}

  at::Tensor operator()(const at::Tensor& x) const {
    return at::layer_norm(x, {x.size(1)}, weight_->value, bias_->value, 1e-5);
  }

 private:
  const nn::Parameter* weight_;
  const nn::Parameter* bias_;
};

/// Each row with its two neighbours, [rows, channels * 3], so that a convolution is a product.
/// An utterance's ends see zeros, never another utterance.
at::Tensor neighbourhoods(const at::Tensor& x, const std::vector<int64_t>& lengths,
                          int64_t stride) {
  Tensors parts;
  for (const at::Tensor& own : x.split_with_sizes(lengths))
    parts.push_back(at::constant_pad_nd(own, {0, 0, 1, 1}).unfold(0, 3, stride));
  return at::cat(parts).flatten(1);
}

Weight sinusoids(int64_t positions, int64_t width) {
  return {{positions, width}, "sinusoids", [width](int64_t first, std::span<float> to) {
            const int64_t half = width / 2;
            for (float& value : to) {
              const int64_t position = first / width;
              const int64_t column = first++ % width;
              const double angle = static_cast<double>(position) *
                                   std::pow(1e4, -static_cast<double>(column % half) /
                                                     static_cast<double>(half - 1));
              value = static_cast<float>(column < half ? std::sin(angle) : std::cos(angle));
            }
          }};
}

const JsonObject& checked(const JsonObject& config) {
  if (config.at("model_type") != "whisper")
    config.refuse("model_type", "model.encoder must be a Whisper model");
  config.expect("activation_function", "gelu");
  config.expect("quantization_config", nullptr);
  config.expect("apply_spec_augment", false);
  for (const char* key :
       {"dropout", "attention_dropout", "activation_dropout", "encoder_layerdrop"})
    config.expect(key, 0);
  if (config.size("d_model") % config.size("encoder_attention_heads") != 0)
    config.refuse("encoder_attention_heads", "it must divide d_model");
  return config;
}

}  // namespace

WhisperEncoder::WhisperEncoder(nn::Model& model, const JsonObject& config, bool padded)
    : bins_(checked(config).size("num_mel_bins")),
      width_(config.size("d_model")),
      layers_(config.size("encoder_layers")),
      heads_(config.size("encoder_attention_heads")),
      hidden_(config.size("encoder_ffn_dim")),
      positions_(config.size("max_source_positions")),
      padded_(padded),
      log_mel_(bins_) {
  add_stem(model);
  for (int64_t index = 0; index < layers_; ++index) add_layer(model, index);
  nn::Unit& unit = model.add_unit("encoder.layer_norm");
  unit.forward = [norm = LayerNorm(model, unit, unit.name, width_)](
                     const Tensors& x, const nn::Batch&) { return Tensors{norm(x[0])}; };
}

void WhisperEncoder::add_stem(nn::Model& model) const {
  nn::Unit& unit = model.add_unit("encoder.conv");
  const Linear& first = Linear::add(model, unit, {bins_, 3}, {{"encoder.conv1", width_, true}});
  const Linear& second = Linear::add(model, unit, {width_, 3}, {{"encoder.conv2", width_, true}});
  nn::Parameter& positions =
      model.add_parameter(unit, "encoder.embed_positions.weight", sinusoids(positions_, width_));
  positions.trainable = false;  // they are fixed sinusoids
  unit.forward = [&](const Tensors&, const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    at::Tensor x = audio.features.to(positions.value.scalar_type());
    x = at::gelu(first(neighbourhoods(x, audio.frames, 1)));
    x = at::gelu(second(neighbourhoods(x, audio.frames, 2)));
    Tensors places;
    for (const int64_t length : audio.packing.lengths)
      places.push_back(positions.value.narrow(0, 0, length));
    return Tensors{x + at::cat(places)};
  };
}

void WhisperEncoder::add_layer(nn::Model& model, int64_t index) const {
  nn::Unit& unit = model.add_unit(fmt::format("encoder.layers.{}", index));
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const LayerNorm attention_norm(model, unit, name("self_attn_layer_norm"), width_);
  const Linear& qkv = Linear::add(model, unit, {width_},
                                  {{name("self_attn.q_proj"), width_, true},
                                   {name("self_attn.k_proj"), width_},
                                   {name("self_attn.v_proj"), width_, true}});
  const Linear& out =
      Linear::add(model, unit, {width_}, {{name("self_attn.out_proj"), width_, true}});
  const LayerNorm mlp_norm(model, unit, name("final_layer_norm"), width_);
  const Linear& up = Linear::add(model, unit, {width_}, {{name("fc1"), hidden_, true}});
  const Linear& down = Linear::add(model, unit, {hidden_}, {{name("fc2"), width_, true}});
  unit.forward = [=, heads = heads_, &qkv, &out, &up, &down](const Tensors& input,
                                                             const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    const at::Tensor& keys = audio.row_keys;
    const Tensors parts =
        qkv(attention_norm(input[0]), keys).unflatten(1, {3, heads, -1}).unbind(1);
    const at::Tensor x =
        out(nn::attention(parts[0], parts[1], parts[2], audio.packing, /*causal=*/false), keys,
            input[0]);
    return Tensors{down(at::gelu(up(mlp_norm(x), keys)), keys, x)};
  };
}

void WhisperEncoder::check_front_end(const JsonObject& config) const {
  config.expect("feature_size", bins_);
  config.expect("sampling_rate", kSampleRate);
  config.expect("n_fft", LogMel::kWindow);
  config.expect("hop_length", LogMel::kHop);
  config.expect("dither", 0);
  config.expect("padding_value", 0);
}

Weights WhisperEncoder::rename(const Weights& checkpoint) {
  // A checkpoint of the whole model, of WhisperModel, or of the encoder alone.
  for (const std::string prefix : {"model.encoder.", "encoder.", ""}) {
    Weights weights;
    for (const auto& [name, weight] : checkpoint) {
      if (name.starts_with(prefix)) weights["encoder." + name.substr(prefix.size())] = weight;
    }
    if (!weights.empty()) return weights;
  }
  return {};
}

UnitMemory WhisperEncoder::memory(const nn::Unit& unit, int64_t rows) const {
  const int64_t state = rows * width_;
  if (unit.name == "encoder.conv") return {0, 6 * rows * bins_ + 6 * state, 4 * state};
  if (unit.name == "encoder.layer_norm") return {state, state, state};
  return {state, 8 * state + 2 * rows * hidden_, state + rows * hidden_};
}

double WhisperEncoder::cost(int64_t samples) const {
  const int64_t rows = states(held_samples(samples));
  return static_cast<double>(rows) *
         static_cast<double>(
             width_ * (6 * bins_ + 3 * width_ + layers_ * (4 * width_ + 2 * hidden_ + 2 * rows)));
}

}  // namespace shardvox::asr
