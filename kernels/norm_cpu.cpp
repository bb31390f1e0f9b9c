#include <algorithm>
#include <cmath>

#include "kernels/norm.h"
#include "kernels/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

HWY_INLINE float mean_of(Input x, int64_t width) {
  Vec total = splat(0);
  for_lanes(0, width,
            [&](int64_t at, int64_t n) SHARDVOX_LANES { total = hn::Add(total, load(x, at, n)); });
  return sum(total) / static_cast<float>(width);
}

void norm_rows(const Norm op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const int64_t first = row * op.width;
    if (op.sum.data != nullptr) {
      for_lanes(first, first + op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        store(hn::Add(load(op.x, at, n), load_or_zero(op.branch, at, n)), op.sum, at, n);
      });
    }
    const Input x = op.normalised() + first;
    const float mean = op.mean == nullptr ? 0 : mean_of(x, op.width);
    if (op.mean != nullptr) op.mean[row] = mean;
    Vec squares = splat(0);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec centred =
          hn::IfThenElseZero(hn::FirstN(kF32, n), hn::Sub(load(x, at, n), splat(mean)));
      squares = hn::MulAdd(centred, centred, squares);
    });
    const float inverse = 1 / std::sqrt(sum(squares) / static_cast<float>(op.width) + op.eps);
    op.inverse_rms[row] = inverse;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec normed = hn::Mul(hn::Sub(load(x, at, n), splat(mean)), splat(inverse));
      store(hn::MulAdd(normed, load(op.weight, at, n), load_or_zero(op.bias, at, n)), op.y,
            first + at, n);
    });
  }
}

/// With g = dy * weight: dx = (g - mean(g) - normed * mean(g * normed)) * inverse_rms. RMSNorm has
/// no mean(g).
void backward_part(const NormBackward op, int64_t part) {
  float* dweight = op.dweight == nullptr ? nullptr : op.scratch + part * op.width;
  if (dweight != nullptr) std::fill_n(dweight, op.width, 0.0F);
  const auto width = static_cast<float>(op.width);
  for (int64_t row = part; row < op.rows; row += NormBackward::kParts) {
    const int64_t first = row * op.width;
    const Vec mean = splat(op.mean == nullptr ? 0 : op.mean[row]);
    const Vec inverse = splat(op.inverse_rms[row]);
    Vec sum_g = splat(0);
    Vec sum_g_normed = splat(0);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec normed = hn::Mul(hn::Sub(load(op.x, first + at, n), mean), inverse);
      const Vec dy = load(op.dy, first + at, n);
      const Vec g = hn::Mul(dy, load(op.weight, at, n));
      sum_g = hn::Add(sum_g, g);
      sum_g_normed = hn::MulAdd(g, normed, sum_g_normed);
      if (dweight != nullptr)
        store(hn::MulAdd(dy, normed, load({dweight}, at, n)), {dweight}, at, n);
    });
    const Vec mean_g = splat(op.mean == nullptr ? 0 : sum(sum_g) / width);
    const Vec mean_g_normed = splat(sum(sum_g_normed) / width);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec normed = hn::Mul(hn::Sub(load(op.x, first + at, n), mean), inverse);
      const Vec g = hn::Mul(load(op.dy, first + at, n), load(op.weight, at, n));
      const Vec projected = hn::NegMulAdd(normed, mean_g_normed, hn::Sub(g, mean_g));
      store(hn::MulAdd(projected, inverse, load_or_zero(op.dresidual, first + at, n)), op.dx,
            first + at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(norm_rows);

void run_cpu(const Norm& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(norm_rows)(op, begin, end);
  });
  run_cpu(op.dropout);
}

HWY_EXPORT(backward_part);

void run_cpu(const NormBackward& op) {
  if (op.rebuild.y.data != nullptr) run_cpu(op.rebuild);
  const int64_t parts = std::min(op.rows, NormBackward::kParts);
  parallel_for(parts, 1,
               [&](int64_t part, int64_t) { HWY_DYNAMIC_DISPATCH(backward_part)(op, part); });
  if (op.dweight != nullptr) run_cpu(SumRows{{op.scratch}, op.width, op.dweight, parts, op.width});
}

}  // namespace shardvox::kernels
#endif
