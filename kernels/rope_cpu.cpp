#include "kernels/rope.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rope_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void rope_rows(const Rope op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t head = 0; head < op.heads; ++head) {
      const Input x = op.x + (row * op.x_stride + head * 2 * op.half);
      const Output y = op.y + (row * op.heads + head) * 2 * op.half;
      for_lanes(0, op.half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        const Vec cos = load({op.cos}, row * op.half + at, n);
        const Vec sin = hn::Mul(load({op.sin}, row * op.half + at, n), splat(op.direction));
        const Vec low = load(x, at, n);
        const Vec high = load(x, op.half + at, n);
        store(hn::NegMulAdd(high, sin, hn::Mul(low, cos)), y, at, n);
        store(hn::MulAdd(low, sin, hn::Mul(high, cos)), y, op.half + at, n);
      });
    }
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(rope_rows);

void run_cpu(const Rope& op) {
  parallel_for(op.rows, rows_per_grain(op.heads * 2 * op.half), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(rope_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
