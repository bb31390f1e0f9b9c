#include "models/llm_asr/encoders/qwen3_audio.h"

#include "data/audio/audio_file.h"
#include "engine/nn/product.h"
#include "engine/nn/rehearsal.h"
#include "engine/nn/transfer.h"
#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/features/log_mel.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr int64_t kKernelSide = 3;
constexpr int64_t kTaps = kKernelSide * kKernelSide;
constexpr int64_t kLongestSeconds = 1200;
constexpr int64_t kDefaultMinSamples = 8000;

/// A number of frames or bins after the three convolutions, each of which halves it.
constexpr int64_t convolved(int64_t length) {
  constexpr int64_t kReduction = 8;
  return (length + kReduction - 1) / kReduction;
}

constexpr int64_t kChunkFrames = 100;
constexpr int64_t kChunkStates = convolved(kChunkFrames);

/// The first convolution's output is 120 times its input, so the chunks go through in groups. A CPU
/// wants a small one. A GPU wants few launches, and this still takes less memory than the decoder.
int64_t chunks_at_once(at::Device device) {
  constexpr int64_t kOnGpu = 64;
  constexpr int64_t kOnCpu = 16;
  return nn::is_gpu(device) ? kOnGpu : kOnCpu;
}

/// cuDNN plans for each number of chunks anew, so on a GPU silent ones leave only a few numbers.
at::Tensor with_planned_count(const at::Tensor& chunks) {
  constexpr int64_t kChunkMultiple = 8;
  const int64_t beyond = chunks.size(0) % kChunkMultiple;
  if (beyond == 0 || !nn::is_gpu(chunks.device())) return chunks;
  return at::constant_pad_nd(chunks, {0, 0, 0, 0, 0, 0, 0, kChunkMultiple - beyond});
}

class Convolution {
 public:
  Convolution(nn::Model& model, nn::Unit& unit, const std::string& name, int64_t inputs,
              int64_t outputs)
      : weight_(
            &model.add_parameter(unit, name + ".weight",
                                 model.random(name, {outputs, inputs, kKernelSide, kKernelSide},
                                              1 / std::sqrt(static_cast<double>(kTaps * inputs))))),
        bias_(&model.add_parameter(unit, name + ".bias", constant_weight({outputs}, 0))) {}

  /// The weight as operator() takes it. Checkpoints have bins before frames.
  at::Tensor kernel() const {
    const at::Tensor& weight = weight_->value;
    return weight.transpose(2, 3).to(nn::product_type(weight), /*non_blocking=*/false,
                                     /*copy=*/true, at::MemoryFormat::ChannelsLast);
  }

  /// With GELU, on [chunks, frames, bins, channels]. Channels last is the order that cuDNN and
  /// oneDNN compute in, and it puts the bias along a row.
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& kernel) const {
    const at::Tensor y = at::conv2d(x.to(kernel.scalar_type()).permute({0, 3, 1, 2}), kernel, {},
                                    /*stride=*/2, /*padding=*/1);
    return nn::bias_gelu(y.permute({0, 2, 3, 1}), *bias_).to(weight_->value.scalar_type());
  }

 private:
  const nn::Parameter* weight_;
  const nn::Parameter* bias_;
};

class Qwen3Encoder final : public Encoder {
 public:
  Qwen3Encoder(const JsonObject& config, const JsonObject& front_end)
      : bins_(config.size("num_mel_bins")),
        channels_(config.size("downsample_hidden_size")),
        shape_(LayerShape::read(
            config, {"encoder_layers", "d_model", "encoder_attention_heads", "encoder_ffn_dim"})),
        window_(config.size("n_window_infer") / kChunkFrames * kChunkStates),
        min_samples_(front_end.get<int64_t>("min_length", kDefaultMinSamples)),
        log_mel_(bins_, front_end),
        positions_(
            at::tensor(sinusoids(kChunkStates, shape_.width).load()).view({kChunkStates, -1})) {
    config.expect("n_window", kChunkFrames / 2);
    config.expect("activation_function", "gelu");
    config.expect("scale_embedding", false);
    if (window_ == 0) config.refuse("n_window_infer");
  }

  void add_units(nn::Model& model) const override {
    add_stem(model);
    add_whisper_layers(model, shape_, /*key_bias=*/true, "encoder.ln_post");
  }

  int64_t width() const override { return shape_.width; }
  int64_t max_samples() const override { return kLongestSeconds * data::kSampleRate; }
  int64_t held_samples(int64_t samples) const override { return std::max(samples, min_samples_); }
  int64_t states(int64_t samples) const override {
    const int64_t frames = LogMel::frames(held_samples(samples));
    return frames / kChunkFrames * kChunkStates + convolved(frames % kChunkFrames);
  }

  std::vector<int64_t> windows(int64_t samples) const override {
    std::vector<int64_t> spans;
    for (int64_t left = states(samples); left > 0; left -= window_)
      spans.push_back(std::min(left, window_));
    return spans;
  }

  at::Tensor features(std::vector<float> samples, int64_t /*held_samples*/, at::Device device,
                      const Masker& mask) const override {
    const int64_t padded_frames = feature_shape(std::ssize(samples)).front();
    const at::Tensor mel = log_mel_(std::move(samples), min_samples_, device);
    mask(mel);
    return at::constant_pad_nd(mel, {0, 0, 0, padded_frames - mel.size(0)});
  }

  Shape feature_shape(int64_t samples) const override {
    const int64_t chunks =
        (LogMel::frames(held_samples(samples)) + kChunkFrames - 1) / kChunkFrames;
    return {chunks * kChunkFrames, bins_};
  }

  double cost(int64_t samples) const override {
    // The second convolution has four outputs for each of the third's. The first has only one input
    // channel, and hardly counts.
    constexpr int64_t kOutputsOfBoth = 4 + 1;
    const int64_t rows = states(samples);
    const int64_t last_outputs = rows * channels_ * convolved(bins_);
    const int64_t per_output = kOutputsOfBoth * kTaps * channels_ + shape_.width;
    return shape_.cost(rows, std::min(rows, window_)) +
           static_cast<double>(last_outputs * per_output);
  }

 private:
  void add_stem(nn::Model& model) const {
    nn::Unit& unit = model.add_unit("encoder.conv");
    const Convolution first(model, unit, "encoder.conv2d1", 1, channels_);
    const Convolution second(model, unit, "encoder.conv2d2", channels_, channels_);
    const Convolution third(model, unit, "encoder.conv2d3", channels_, channels_);
    const Linear& out = Linear::add(model, unit, {channels_ * convolved(bins_)},
                                    {{"encoder.conv_out", shape_.width}});
    unit.forward = [=, this, &out](const Tensors&, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      const at::Device device = audio.features.device();
      const Tensors kernels{first.kernel(), second.kernel(), third.kernel()};
      Tensors groups =
          audio.features.view({-1, kChunkFrames, bins_, 1}).split(chunks_at_once(device));
      groups.back() = with_planned_count(groups.back());
      for (at::Tensor& x : groups) {
        x = first(x, kernels[0]);
        x = second(x, kernels[1]);
        x = third(x, kernels[2]).transpose(2, 3).flatten(0, 1);
      }
      const at::Tensor rows = nn::upload(own_rows(audio), device);
      const at::Tensor x = at::cat(groups).flatten(1).index_select(0, rows);
      const at::Tensor positions = nn::upload(positions_.to(x.scalar_type()), device);
      return Tensors{out(x, audio.row_keys, positions.index_select(0, rows % kChunkStates))};
    };
  }

  /// Those of all chunks' rows that cover audio. Only an utterance's last chunk has others.
  static at::Tensor own_rows(const AudioInput& audio) {
    std::vector<int64_t> rows;
    int64_t start = 0;
    for (std::size_t i = 0; i < audio.states.size(); ++i) {
      for (int64_t row = 0; row < audio.states[i]; ++row) rows.push_back(start + row);
      start += audio.frames[i] / kChunkFrames * kChunkStates;
    }
    return at::tensor(rows);
  }

  int64_t bins_;
  int64_t channels_;
  LayerShape shape_;
  int64_t window_;
  int64_t min_samples_;
  LogMel log_mel_;
  at::Tensor positions_;
};

}  // namespace

std::unique_ptr<Encoder> make_qwen3_encoder(const JsonObject& config, const JsonObject& front_end) {
  return std::make_unique<Qwen3Encoder>(config, front_end);
}

}  // namespace shardvox::asr
