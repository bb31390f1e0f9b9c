#include "kernels/pack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pack_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void pack_range(const Pack op, int64_t begin, int64_t end) {
  for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    store(hn::Mul(load(op.from, at, n), splat(op.scale)), op.to, at, n);
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(pack_range);

void run_cpu(const Pack& op) {
  parallel_for(op.count, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(pack_range)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
