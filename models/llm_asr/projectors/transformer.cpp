#include "models/llm_asr/projectors/transformer.h"

#include "models/llm_asr/encoders/sanm_layer.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr int64_t kLowFrameRateDivisor = 8;

class TransformerProjector final : public Projector {
 public:
  TransformerProjector(const Encoder& source, const TransformerProjectorConfig& config)
      : Projector(source), config_(config) {}

  void add_units(nn::Model& model) const override {
    const LayerShape& shape = config_.shape;
    nn::Unit& unit = model.add_unit("projector");
    const Linear& first = Linear::add(model, unit, {encoder().width()},
                                      {{"projector.linear_1", config_.hidden, true}});
    const Linear& second =
        Linear::add(model, unit, {config_.hidden}, {{"projector.linear_2", shape.width, true}});
    unit.forward = [&](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor& row_keys = speech(batch).audio.row_keys;
      return Tensors{second(at::relu(first(x[0], row_keys)), row_keys)};
    };

    for (int64_t i = 0; i < shape.layers; ++i)
      add_sanm_layer(model, fmt::format("projector.layers.{}", i),
                     {.shape = shape, .inputs = shape.width, .fsmn_kernel = 0, .eps = config_.eps});

    if (!config_.low_frame_rate) return;
    model.add_unit("projector.first_rows").forward = [this](const Tensors& x,
                                                            const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      Tensors utterances = x[0].split_with_sizes(audio.states);
      for (std::size_t i = 0; i < utterances.size(); ++i)
        utterances[i] = utterances[i].narrow(0, 0, tokens(audio.samples[i]));
      return Tensors{at::cat(utterances)};
    };
  }

  int64_t tokens(int64_t samples) const override {
    const int64_t divisor = config_.low_frame_rate ? kLowFrameRateDivisor : 1;
    return (encoder().states(samples) + divisor - 1) / divisor;
  }

  double cost(int64_t samples) const override {
    const int64_t rows = encoder().states(samples);
    return config_.shape.cost(rows, rows);
  }

 private:
  TransformerProjectorConfig config_;
};

}  // namespace

std::unique_ptr<Projector> make_transformer_projector(const Encoder& encoder,
                                                      const TransformerProjectorConfig& config) {
  return std::make_unique<TransformerProjector>(encoder, config);
}

}  // namespace shardvox::asr
