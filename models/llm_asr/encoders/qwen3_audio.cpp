#include "models/llm_asr/encoders/qwen3_audio.h"

#include "engine/nn/product.h"
#include "engine/nn/transfer.h"
#include "data/audio/audio_file.h"
#include "models/llm_asr/features/log_mel.h"
#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr int64_t kChunkFrames = 100;
constexpr int64_t kChunkStates = 13;

/// The first convolution's output is 120 times its input, so the chunks go through in groups. A CPU
/// wants a small one. A GPU wants few launches, and this still takes less memory than the decoder.
int64_t chunks_at_once(bool cuda) {
  return cuda ? 64 : 16;
}

int64_t eighth(int64_t length) {
  return (length + 7) / 8;
}

class Convolution {
 public:
  Convolution(nn::Model& model, nn::Unit& unit, const std::string& name, int64_t inputs,
              int64_t outputs)
      : weight_(
            &model.add_parameter(unit, name + ".weight",
                                 model.random(name, {outputs, inputs, 3, 3},
                                              1 / std::sqrt(9.0 * static_cast<double>(inputs))))),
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

class Qwen3Tower final : public AudioTower {
 public:
  Qwen3Tower(nn::Model& model, const JsonObject& config, const JsonObject& front_end)
      : bins_(config.size("num_mel_bins")),
        channels_(config.size("downsample_hidden_size")),
        shape_(LayerShape::read(
            config, {"encoder_layers", "d_model", "encoder_attention_heads", "encoder_ffn_dim"})),
        window_(config.size("n_window_infer") / kChunkFrames * kChunkStates),
        min_samples_(front_end.get<int64_t>("min_length", 8000)),
        log_mel_(bins_, front_end),
        positions_(
            at::tensor(sinusoids(kChunkStates, shape_.width).load()).view({kChunkStates, -1})) {
    config.expect("n_window", kChunkFrames / 2);
    config.expect("activation_function", "gelu");
    config.expect("scale_embedding", false);
    for (const char* key : {"dropout", "attention_dropout", "activation_dropout"})
      config.expect(key, 0);
    if (window_ == 0) config.refuse("n_window_infer");
    add_stem(model);
    add_whisper_layers(model, shape_, /*key_bias=*/true, "encoder.ln_post");
    nn::Unit& unit = model.add_unit("projector");
    const Linear& first =
        Linear::add(model, unit, {shape_.width}, {{"projector.linear_1", shape_.width, true}});
    const Linear& second = Linear::add(model, unit, {shape_.width},
                                       {{"projector.linear_2", config.size("output_dim"), true}});
    unit.forward = [&](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor& keys = speech(batch).audio.row_keys;
      return Tensors{second(nn::linear_gelu(first, x[0], keys), keys)};
    };
  }

  int64_t max_samples() const override { return 1200 * data::kSampleRate; }
  int64_t held_samples(int64_t samples) const override { return std::max(samples, min_samples_); }
  int64_t states(int64_t samples) const override {
    const int64_t frames = LogMel::frames(held_samples(samples));
    return frames / kChunkFrames * kChunkStates + eighth(frames % kChunkFrames);
  }
  int64_t tokens(int64_t samples) const override { return states(samples); }

  std::vector<int64_t> windows(int64_t samples) const override {
    std::vector<int64_t> spans;
    for (int64_t left = states(samples); left > 0; left -= window_)
      spans.push_back(std::min(left, window_));
    return spans;
  }

  at::Tensor features(std::vector<float> samples, at::Device device,
                      const Masker& mask) const override {
    const at::Tensor mel = log_mel_(std::move(samples), min_samples_, device);
    mask(mel);
    return at::constant_pad_nd(mel, {0, 0, 0, kChunkFrames - 1 - (mel.size(0) - 1) % kChunkFrames});
  }

  int64_t feature_elements(int64_t samples) const override {
    return bins_ * (LogMel::frames(held_samples(samples)) + kChunkFrames);
  }

  double cost(int64_t samples) const override {
    const int64_t rows = states(samples);
    return shape_.cost(rows, std::min(rows, window_)) +
           static_cast<double>(rows * channels_ * eighth(bins_) * (45 * channels_ + shape_.width));
  }

  UnitMemory memory(const nn::Unit& unit, int64_t rows, int64_t /*tokens*/,
                    bool cuda) const override {
    const int64_t state = rows * shape_.width;
    if (unit.name.starts_with("encoder.layers")) return shape_.memory(rows);
    if (unit.name != "encoder.conv") return {state, 3 * state, 2 * state};
    // Each convolution halves the frames and the bins, so it writes a quarter of the one before.
    const int64_t third = channels_ * eighth(bins_);  // for each row
    const int64_t first = 16 * third;
    const int64_t all_three = first + 4 * third + third;
    const bool trains = unit.uses.front().parameter->trainable;
    // Training keeps each output before and after GELU. Otherwise the last is joined by a copy.
    return {0, 2 * rows * (trains ? all_three : third),
            2 * std::min(rows, chunks_at_once(cuda) * kChunkStates) * first};
  }

 private:
  void add_stem(nn::Model& model) const {
    nn::Unit& unit = model.add_unit("encoder.conv");
    const Convolution first(model, unit, "encoder.conv2d1", 1, channels_);
    const Convolution second(model, unit, "encoder.conv2d2", channels_, channels_);
    const Convolution third(model, unit, "encoder.conv2d3", channels_, channels_);
    const Linear& out =
        Linear::add(model, unit, {channels_ * eighth(bins_)}, {{"encoder.conv_out", shape_.width}});
    unit.forward = [=, this, &out](const Tensors&, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      const at::Device device = audio.features.device();
      const Tensors kernels{first.kernel(), second.kernel(), third.kernel()};
      Tensors groups =
          audio.features.view({-1, kChunkFrames, bins_, 1}).split(chunks_at_once(device.is_cuda()));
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

std::unique_ptr<AudioTower> add_qwen3_tower(nn::Model& model, const JsonObject& config,
                                            const JsonObject& front_end) {
  return std::make_unique<Qwen3Tower>(model, config, front_end);
}

}  // namespace shardvox::asr
