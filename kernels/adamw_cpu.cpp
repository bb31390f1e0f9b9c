#include "kernels/adamw.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/adamw_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void adamw_range(const AdamW op, const AdamWFactors f, float factor, int64_t begin, int64_t end) {
  for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    Vec weight = load({op.weight}, at, n);
    Vec mean = load({op.mean}, at, n);
    Vec variance = load({op.variance}, at, n);
    const Vec gradient =
        hn::MulAdd(weight, splat(f.pull), hn::Mul(load({op.gradient}, at, n), splat(factor)));
    mean = hn::MulAdd(hn::Sub(gradient, mean), splat(f.mean_rate), mean);
    variance = hn::MulAdd(hn::Mul(gradient, splat(f.variance_rate)), gradient,
                          hn::Mul(variance, splat(f.variance_keep)));
    const Vec scale = hn::MulAdd(hn::Sqrt(variance), splat(f.inverse_root_bias), splat(f.eps));
    weight =
        hn::NegMulAdd(hn::Div(mean, scale), splat(f.step_size), hn::Mul(weight, splat(f.keep)));
    store(weight, {op.weight}, at, n);
    store(mean, {op.mean}, at, n);
    store(variance, {op.variance}, at, n);
    if (op.copy.data != nullptr) store(weight, op.copy, at, n);
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(adamw_range);

void run_cpu(const AdamW& op) {
  if (op.norm->non_finite != 0) return;
  const AdamWFactors factors(op);
  const float factor = gradient_factor(op);
  parallel_for(op.count, 4 * kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(adamw_range)(op, factors, factor, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
