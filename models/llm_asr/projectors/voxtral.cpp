#include "models/llm_asr/projectors/voxtral.h"

#include "engine/nn/ops.h"

namespace shardvox::asr {
namespace {

class VoxtralProjector final : public Projector {
 public:
  VoxtralProjector(const Encoder& source, const Stacking& stacking, int64_t outputs)
      : Projector(source), stacking_(stacking), outputs_(outputs) {}

  void add_units(nn::Model& model) const override {
    nn::Unit& unit = model.add_unit("projector");
    const int64_t inputs = stacking_.width(encoder());
    const nn::Linear& first =
        nn::Linear::add(model, unit, {inputs}, {{"projector.linear_1", outputs_}});
    const nn::Linear& second =
        nn::Linear::add(model, unit, {outputs_}, {{"projector.linear_2", outputs_}});
    unit.forward = [&first, &second, this](const nn::Tensors& x, const nn::Batch& batch) {
      const at::Tensor stacked = stacking_.apply(encoder(), x[0], speech(batch).audio);
      return nn::Tensors{second(nn::linear_gelu(first, stacked))};
    };
  }

  int64_t tokens(int64_t samples) const override { return stacking_.rows(encoder(), samples); }

 private:
  Stacking stacking_;
  int64_t outputs_;
};

}  // namespace

std::unique_ptr<Projector> make_voxtral_projector(const Encoder& encoder, const Stacking& stacking,
                                                  int64_t outputs) {
  return std::make_unique<VoxtralProjector>(encoder, stacking, outputs);
}

}  // namespace shardvox::asr
