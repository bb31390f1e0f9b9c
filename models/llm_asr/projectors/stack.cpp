#include "models/llm_asr/projectors/stack.h"

#include "engine/nn/linear.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

class StackProjector final : public Projector {
 public:
  StackProjector(const Encoder& source, const StackConfig& config)
      : Projector(source), config_(config) {}

  void add_units(nn::Model& model) const override {
    nn::Unit& unit = model.add_unit("projector");
    const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
      return &Linear::add(model, unit, {inputs}, {{name, outputs, true}});
    };
    if (config_.hidden == 0) {
      const Linear* only = linear("projector.linear", stacked_width(), config_.outputs);
      unit.forward = [=, this](const Tensors& x, const nn::Batch& batch) {
        return Tensors{(*only)(stacked(x[0], speech(batch).audio))};
      };
      return;
    }
    const Linear* first = linear("projector.linear1", stacked_width(), config_.hidden);
    const Linear* second = linear("projector.linear2", config_.hidden, config_.outputs);
    unit.forward = [=, this](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor hidden = (*first)(stacked(x[0], speech(batch).audio));
      return Tensors{(*second)(at::relu(hidden))};
    };
  }

  int64_t tokens(int64_t samples) const override {
    return config_.stacking.rows(encoder(), samples);
  }

 private:
  int64_t stacked_width() const { return config_.stacking.width(encoder()); }

  at::Tensor stacked(const at::Tensor& states, const AudioInput& audio) const {
    return config_.stacking.apply(encoder(), states, audio);
  }

  StackConfig config_;
};

}  // namespace

std::unique_ptr<Projector> make_stack_projector(const Encoder& encoder, const StackConfig& config) {
  return std::make_unique<StackProjector>(encoder, config);
}

}  // namespace shardvox::asr
