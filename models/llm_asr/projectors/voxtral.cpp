#include "models/llm_asr/projectors/voxtral.h"

#include "engine/nn/ops.h"

namespace shardvox::asr {
namespace {

class VoxtralProjector final : public Projector {
 public:
  VoxtralProjector(const Encoder& source, int64_t stack, int64_t outputs)
      : Projector(source), stack_(stack), outputs_(outputs) {}

  void add_units(nn::Model& model) const override {
    nn::Unit& unit = model.add_unit("projector");
    const int64_t inputs = stack_ * encoder().width();
    const nn::Linear& first =
        nn::Linear::add(model, unit, {inputs}, {{"projector.linear_1", outputs_}});
    const nn::Linear& second =
        nn::Linear::add(model, unit, {outputs_}, {{"projector.linear_2", outputs_}});
    unit.forward = [&first, &second, inputs](const nn::Tensors& x, const nn::Batch&) {
      return nn::Tensors{second(nn::linear_gelu(first, x[0].reshape({-1, inputs})))};
    };
  }

  int64_t tokens(int64_t samples) const override { return encoder().outputs(samples) / stack_; }

 private:
  int64_t stack_;
  int64_t outputs_;
};

}  // namespace

std::unique_ptr<Projector> make_voxtral_projector(const Encoder& encoder, int64_t stack,
                                                  int64_t outputs) {
  return std::make_unique<VoxtralProjector>(encoder, stack, outputs);
}

}  // namespace shardvox::asr
