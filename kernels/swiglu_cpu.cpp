#include "kernels/swiglu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/swiglu_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

HWY_INLINE Vec sigmoid(Vec x) {
  return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x))));
}

void swiglu_rows(const SwiGlu op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const Input x = op.x + row * 2 * op.width;
    const Output y = op.y + row * op.width;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec gate = load(x, at, n);
      store(hn::Mul(hn::Mul(gate, sigmoid(gate)), load(x, op.width + at, n)), y, at, n);
    });
  }
}

void swiglu_backward_rows(const SwiGluBackward op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const Input x = op.x + row * 2 * op.width;
    const Output dx = op.dx + row * 2 * op.width;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec gate = load(x, at, n);
      const Vec up = load(x, op.width + at, n);
      const Vec dy = load(op.dy, row * op.width + at, n);
      const Vec open = sigmoid(gate);
      const Vec silu = hn::Mul(gate, open);
      const Vec slope = hn::MulAdd(silu, hn::Sub(splat(1), open), open);
      store(hn::Mul(hn::Mul(dy, up), slope), dx, at, n);
      store(hn::Mul(dy, silu), dx, op.width + at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(swiglu_rows);

void run_cpu(const SwiGlu& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(swiglu_rows)(op, begin, end);
  });
  run_cpu(op.dropout);
}

HWY_EXPORT(swiglu_backward_rows);

void run_cpu(const SwiGluBackward& op) {
  if (op.rebuild.y.data != nullptr) run_cpu(op.rebuild);
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(swiglu_backward_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
