#include "kernels/bias.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bias_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

struct Normal {
  Vec distribution;  ///< Phi(z)
  Vec density;       ///< phi(z)
};

/// By Abramowitz and Stegun's formula 26.2.17, whose error is below 7.5e-8.
HWY_INLINE Normal normal(Vec z) {
  constexpr float kScale = 0.2316419F;
  constexpr std::array kFromHighest{1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F,
                                    0.319381530F};
  const Vec density = hn::Mul(exp(hn::Mul(hn::Mul(z, z), splat(-0.5F))), splat(kInverseSqrtTwoPi));
  const Vec t = hn::Div(splat(1), hn::MulAdd(hn::Abs(z), splat(kScale), splat(1)));
  Vec polynomial = splat(0);
#pragma GCC unroll 5
  for (const float coefficient : kFromHighest)
    polynomial = hn::MulAdd(polynomial, t, splat(coefficient));
  const Vec tail = hn::Mul(density, hn::Mul(polynomial, t));
  return {hn::IfThenElse(hn::Lt(z, splat(0)), tail, hn::Sub(splat(1), tail)), density};
}

void fill_bias_rows(const FillBias op, int64_t begin, int64_t end) {
  for (int64_t first = begin * op.width; first < end * op.width; first += op.width) {
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      store(load(op.bias, at, n), op.y, first + at, n);
    });
  }
}

void gelu_rows(const BiasGelu op, int64_t begin, int64_t end) {
  for (int64_t first = begin * op.width; first < end * op.width; first += op.width) {
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec z = hn::Add(load(op.x, first + at, n), load_or_zero(op.bias, at, n));
      store(hn::Mul(z, normal(z).distribution), op.y, first + at, n);
    });
  }
}

void gelu_backward_rows(const BiasGeluBackward op, int64_t begin, int64_t end) {
  for (int64_t first = begin * op.width; first < end * op.width; first += op.width) {
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec z = hn::Add(load(op.x, first + at, n), load_or_zero(op.bias, at, n));
      const Normal at_z = normal(z);
      const Vec derivative = hn::MulAdd(z, at_z.density, at_z.distribution);
      store(hn::Mul(load(op.dy, first + at, n), derivative), op.dx, first + at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(fill_bias_rows);

void run_cpu(const FillBias& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(fill_bias_rows)(op, begin, end);
  });
}

HWY_EXPORT(gelu_rows);

void run_cpu(const BiasGelu& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(gelu_rows)(op, begin, end);
  });
}

HWY_EXPORT(gelu_backward_rows);

void run_cpu(const BiasGeluBackward& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(gelu_backward_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
