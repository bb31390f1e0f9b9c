#include "models/llm_asr/projectors/mlp.h"

#include "engine/nn/ops.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

class MlpProjector final : public Projector {
 public:
  MlpProjector(const Encoder& source, int64_t hidden, int64_t outputs)
      : Projector(source), hidden_(hidden), outputs_(outputs) {}

  void add_units(nn::Model& model) const override {
    nn::Unit& unit = model.add_unit("projector");
    const Linear& first =
        Linear::add(model, unit, {encoder().width()}, {{"projector.linear_1", hidden_, true}});
    const Linear& second =
        Linear::add(model, unit, {hidden_}, {{"projector.linear_2", outputs_, true}});
    unit.forward = [&](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor& row_keys = speech(batch).audio.row_keys;
      return Tensors{second(nn::linear_gelu(first, x[0], row_keys), row_keys)};
    };
  }

 private:
  int64_t hidden_;
  int64_t outputs_;
};

}  // namespace

std::unique_ptr<Projector> make_mlp_projector(const Encoder& encoder, int64_t hidden,
                                              int64_t outputs) {
  return std::make_unique<MlpProjector>(encoder, hidden, outputs);
}

}  // namespace shardvox::asr
