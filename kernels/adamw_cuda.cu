#include "kernels/adamw.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

__global__ void adamw_kernel(AdamW op, AdamWFactors f, Split range) {
  if (op.norm->non_finite != 0) return;
  const float factor = gradient_factor(op);
  for_each(range, [&](auto lanes, int64_t index) {
    constexpr int kN = decltype(lanes)::kCount;
    const auto stored = load<kN>({op.gradient}, index);
    auto weight = load<kN>({op.weight}, index);
    auto mean = load<kN>({op.mean}, index);
    auto variance = load<kN>({op.variance}, index);
    for (int i = 0; i < kN; ++i) {
      const float gradient = stored.at[i] * factor + weight.at[i] * f.pull;
      mean.at[i] += (gradient - mean.at[i]) * f.mean_rate;
      variance.at[i] = variance.at[i] * f.variance_keep + gradient * f.variance_rate * gradient;
      const float scale = sqrtf(variance.at[i]) * f.inverse_root_bias + f.eps;
      weight.at[i] = weight.at[i] * f.keep - mean.at[i] / scale * f.step_size;
    }
    store(weight, {op.weight}, index);
    store(mean, {op.mean}, index);
    store(variance, {op.variance}, index);
    if (op.copy.data != nullptr) store(weight, op.copy, index);
  });
}

}  // namespace

void run_cuda(const AdamW& op, void* stream) {
  const Split range =
      split(op.count, {{op.weight}, {op.gradient}, {op.mean}, {op.variance}, op.copy});
  launch("adamw", adamw_kernel, range.blocks(), stream, op, AdamWFactors(op), range);
}

}  // namespace shardvox::kernels
