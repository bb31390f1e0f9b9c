#include "models/llm_asr/projectors/stack.h"

#include "engine/nn/linear.h"

namespace shardvox::asr {

void StackProjector::add(nn::Model& model, int64_t inputs,
                         std::function<int64_t(int64_t)> kept) const {
  using nn::Linear;
  nn::Unit& unit = model.add_unit("projector");
  const Linear* first =
      &Linear::add(model, unit, {stack * inputs},
                   {hidden > 0 ? Linear::Part{"projector.linear1", hidden, true}
                               : Linear::Part{"projector.linear", outputs, true}});
  const Linear* second =
      hidden > 0 ? &Linear::add(model, unit, {hidden}, {{"projector.linear2", outputs, true}})
                 : nullptr;
  unit.forward = [own = *this, kept = std::move(kept), inputs, first, second](
                     const nn::Tensors& x, const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    nn::Tensors parts = x[0].split_with_sizes(audio.states);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const int64_t count = kept(audio.samples[i]);
      parts[i] = at::constant_pad_nd(parts[i].narrow(0, 0, count),
                                     {0, 0, 0, own.rows(count) * own.stack - count});
    }
    const at::Tensor y = (*first)(at::cat(parts).view({-1, own.stack * inputs}));
    return nn::Tensors{second != nullptr ? (*second)(at::relu(y)) : y};
  };
}

}  // namespace shardvox::asr
