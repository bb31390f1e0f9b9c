#include <algorithm>
#include <cmath>

#include "kernels/rms_norm.h"
#include "kernels/sum_chunks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rms_norm_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void norm_rows(const RmsNorm op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const Input x = op.x + row * op.width;
    const Output y = op.y + row * op.width;
    Vec squares = splat(0);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec value = load(x, at, n);
      squares = hn::MulAdd(value, value, squares);
    });
    const float inverse = 1 / std::sqrt(sum(squares) / static_cast<float>(op.width) + op.eps);
    op.inverse_rms[row] = inverse;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      store(hn::Mul(hn::Mul(load(x, at, n), splat(inverse)), load(op.weight, at, n)), y, at, n);
    });
  }
}

void backward_part(const RmsNormBackward op, int64_t part) {
  float* dweight = op.dweight == nullptr ? nullptr : op.scratch + part * op.width;
  if (dweight != nullptr) std::fill_n(dweight, op.width, 0.0F);
  for (int64_t row = part; row < op.rows; row += RmsNormBackward::kParts) {
    const int64_t first = row * op.width;
    const Vec inverse = splat(op.inverse_rms[row]);
    Vec dot = splat(0);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec product =
          hn::Mul(load(op.dy, first + at, n), hn::Mul(load(op.x, first + at, n), inverse));
      dot = hn::MulAdd(product, load(op.weight, at, n), dot);
      if (dweight != nullptr) store(hn::Add(load({dweight}, at, n), product), {dweight}, at, n);
    });
    const Vec along = hn::Mul(splat(sum(dot) / static_cast<float>(op.width)), inverse);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec scaled = hn::Mul(load(op.dy, first + at, n), load(op.weight, at, n));
      Vec dx = hn::Mul(hn::NegMulAdd(load(op.x, first + at, n), along, scaled), inverse);
      if (op.residual.data != nullptr) dx = hn::Add(dx, load(op.residual, first + at, n));
      store(dx, op.dx, first + at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(norm_rows);

void run_cpu(const RmsNorm& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(norm_rows)(op, begin, end);
  });
}

HWY_EXPORT(backward_part);

void run_cpu(const RmsNormBackward& op) {
  const int64_t parts = std::min(op.rows, RmsNormBackward::kParts);
  parallel_for(parts, 1,
               [&](int64_t part, int64_t) { HWY_DYNAMIC_DISPATCH(backward_part)(op, part); });
  if (op.dweight == nullptr || parts == 0) return;
  run_cpu(SumChunks{
      {op.scratch}, {op.scratch}, 0, static_cast<int>(parts), op.dweight, op.width, true});
}

}  // namespace shardvox::kernels
#endif
