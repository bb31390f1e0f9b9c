#include "models/llm_asr/projectors/stacking.h"

#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

int64_t Stacking::used_outputs(const Encoder& encoder, int64_t samples) const {
  const int64_t all = encoder.outputs(samples);
  return keeps_padding ? all : std::min(all, encoder.audible_states(samples));
}

int64_t Stacking::rows(const Encoder& encoder, int64_t samples) const {
  const int64_t filler = drops_partial ? 0 : stack - 1;
  return (used_outputs(encoder, samples) + filler) / stack;
}

at::Tensor Stacking::apply(const Encoder& encoder, const at::Tensor& outputs,
                           const AudioInput& audio) const {
  std::vector<int64_t> all;
  std::vector<int64_t> used;
  std::vector<int64_t> stacked;
  for (const int64_t samples : audio.samples) {
    all.push_back(encoder.outputs(samples));
    used.push_back(used_outputs(encoder, samples));
    stacked.push_back(rows(encoder, samples) * stack);
  }
  return resize_each(resize_each(outputs, all, used), used, stacked).reshape({-1, width(encoder)});
}

}  // namespace shardvox::asr
