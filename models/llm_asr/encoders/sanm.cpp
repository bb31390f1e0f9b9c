#include "models/llm_asr/encoders/sanm.h"

#include "engine/nn/transfer.h"
#include "models/llm_asr/encoders/sanm_layer.h"
#include "models/llm_asr/features/fbank.h"

namespace shardvox::asr {
namespace {

using nn::Tensors;

constexpr int64_t kMaxStates = 2048;

class SanmEncoder final : public Encoder {
 public:
  explicit SanmEncoder(const SanmConfig& config)
      : config_(config),
        inputs_(config.bins * config.stacked),
        fbank_(config.bins),
        positions_(at::tensor(sinusoids(kMaxStates + 1, inputs_).load()).view({-1, inputs_})) {}

  void add_units(nn::Model& model) const override {
    model.add_unit("encoder.positions").forward = [this](const Tensors&, const nn::Batch& batch) {
      return Tensors{with_positions(speech(batch).audio)};
    };
    for (int64_t i = 0; i < config_.shape.layers; ++i) {
      add_sanm_layer(model, fmt::format("encoder.layers.{}", i),
                     {.shape = config_.shape,
                      .inputs = i == 0 ? inputs_ : width(),
                      .fsmn_kernel = config_.fsmn_kernel,
                      .eps = config_.eps,
                      .final_norm = i + 1 == config_.first_stack || i + 1 == config_.shape.layers});
    }
  }

  int64_t width() const override { return config_.shape.width; }
  int64_t max_samples() const override { return kMaxStates * config_.stride * Fbank::kHop; }
  int64_t states(int64_t samples) const override {
    return (Fbank::frames(samples) + config_.stride - 1) / config_.stride;
  }

  at::Tensor features(std::vector<float> samples, int64_t /*held_samples*/, at::Device device,
                      const Masker& mask) const override {
    const int64_t rows = states(std::ssize(samples));
    const at::Tensor frames = fbank_(std::move(samples), config_.gain, device);
    mask(frames);
    // Each state is the frames around its own, with the first and the last repeated.
    const at::TensorOptions integers = frames.options().dtype(at::kLong);
    const at::Tensor centres = at::arange(rows, integers).unsqueeze(1) * config_.stride;
    const at::Tensor offsets = at::arange(config_.stacked, integers) - (config_.stacked - 1) / 2;
    const at::Tensor picked = (centres + offsets).clamp(0, frames.size(0) - 1);
    return frames.index_select(0, picked.flatten()).view({rows, inputs_});
  }

  Shape feature_shape(int64_t samples) const override { return {states(samples), inputs_}; }

  double cost(int64_t samples) const override {
    return config_.shape.cost(states(samples), states(samples));
  }

 private:
  at::Tensor with_positions(const AudioInput& audio) const {
    // Positions count from 1. The table goes to the device once, not once for each utterance.
    const at::Tensor table = nn::upload(positions_.narrow(0, 1, std::ranges::max(audio.states)),
                                        audio.features.device());
    Tensors embeddings;
    for (const int64_t length : audio.states) embeddings.push_back(table.narrow(0, 0, length));
    return at::cat(embeddings).add_(audio.features, std::sqrt(width()));
  }

  SanmConfig config_;
  int64_t inputs_;
  Fbank fbank_;
  at::Tensor positions_;
};

}  // namespace

std::unique_ptr<Encoder> make_sanm_encoder(const SanmConfig& config) {
  return std::make_unique<SanmEncoder>(config);
}

}  // namespace shardvox::asr
