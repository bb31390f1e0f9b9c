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
    const Linear& first = Linear::add(model, unit, {config_.stacking.width(encoder())},
                                      {{"projector.linear_1", config_.hidden, true}});
    const Linear& second =
        Linear::add(model, unit, {config_.hidden}, {{"projector.linear_2", shape.width, true}});
    unit.forward = [&, this](const Tensors& x, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      const at::Tensor stacked = config_.stacking.apply(encoder(), x[0], audio);
      return Tensors{second(at::relu(first(stacked, audio.block_row_keys)), audio.block_row_keys)};
    };

    for (int64_t i = 0; i < shape.layers; ++i)
      add_sanm_layer(model, fmt::format("projector.layers.{}", i),
                     {.shape = shape, .inputs = shape.width, .fsmn_kernel = 0, .eps = config_.eps});

    if (!config_.low_frame_rate) return;
    model.add_unit("projector.first_rows").forward = [this](const Tensors& x,
                                                            const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      std::vector<int64_t> kept;
      kept.reserve(audio.samples.size());
      for (const int64_t samples : audio.samples) kept.push_back(tokens(samples));
      return Tensors{resize_each(x[0], audio.block_packing.lengths, kept)};
    };
  }

  int64_t tokens(int64_t samples) const override {
    const int64_t divisor = config_.low_frame_rate ? kLowFrameRateDivisor : 1;
    return (rows(samples) + divisor - 1) / divisor;
  }

  std::optional<int64_t> block_rows(int64_t samples) const override { return rows(samples); }

  double cost(int64_t samples) const override {
    return config_.shape.cost(rows(samples), rows(samples));
  }

 private:
  int64_t rows(int64_t samples) const { return config_.stacking.rows(encoder(), samples); }

  TransformerProjectorConfig config_;
};

}  // namespace

std::unique_ptr<Projector> make_transformer_projector(const Encoder& encoder,
                                                      const TransformerProjectorConfig& config) {
  return std::make_unique<TransformerProjector>(encoder, config);
}

}  // namespace shardvox::asr
