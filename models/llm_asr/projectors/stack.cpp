#include "models/llm_asr/projectors/stack.h"

#include "engine/nn/linear.h"

namespace shardvox::asr {

void add_stack_projector(nn::Model& model, int64_t inputs, int64_t stack, int64_t hidden,
                         int64_t outputs) {
  nn::Unit& unit = model.add_unit("projector");
  const nn::Linear& first =
      nn::Linear::add(model, unit, {stack * inputs}, {{"projector.linear1", hidden, true}});
  const nn::Linear& second =
      nn::Linear::add(model, unit, {hidden}, {{"projector.linear2", outputs, true}});
  unit.forward = [=, &first, &second](const nn::Tensors& x, const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    nn::Tensors parts = x[0].split_with_sizes(audio.packing.lengths);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const int64_t kept = audio.kept[i];
      parts[i] = at::constant_pad_nd(parts[i].narrow(0, 0, kept),
                                     {0, 0, 0, stacked_rows(kept, stack) * stack - kept});
    }
    return nn::Tensors{second(at::relu(first(at::cat(parts).view({-1, stack * inputs}))))};
  };
}

}  // namespace shardvox::asr
