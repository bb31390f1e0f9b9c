#include <algorithm>
#include <cmath>

#include "kernels/softmax_slice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax_slice_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

HWY_INLINE void rescale_other_rows(const SoftmaxSlice& op, int64_t row, float factor) {
  for_lanes(row * op.hidden, (row + 1) * op.hidden, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    store(hn::Mul(load({op.other_rows}, at, n), splat(factor)), {op.other_rows}, at, n);
  });
}

HWY_INLINE void copy_target_row(const SoftmaxSlice& op, int64_t row, int64_t target) {
  for_lanes(0, op.hidden, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    store(load(op.table, target * op.hidden + at, n), op.target_rows, row * op.hidden + at, n);
  });
}

void softmax_rows(const SoftmaxSlice op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const float* logits = op.logits + row * op.width;
    const Output others = op.others + row * op.width;
    const int64_t target = op.targets[row] - op.first;
    const bool here = target >= 0 && target < op.width;
    const float rival =
        here ? std::max(largest(logits, 0, target), largest(logits, target + 1, op.width))
             : largest(logits, 0, op.width);
    op.rival[row] = std::max(op.rival[row], rival);
    if (here) op.picked[row] = logits[target];

    const float top = std::max({op.log_sum[row], rival, here ? logits[target] : kLowest});
    Vec total = splat(0);
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec term = exp(hn::Sub(load({logits}, at, n), splat(top)));
      total = hn::Add(total, hn::IfThenElseZero(hn::FirstN(kF32, n), term));
    });
    const float log_sum = top + std::log(sum(total) + std::exp(op.log_sum[row] - top));
    if (op.other_rows != nullptr) rescale_other_rows(op, row, std::exp(op.log_sum[row] - log_sum));
    if (op.target_rows.data != nullptr && here) copy_target_row(op, row, target);
    op.log_sum[row] = log_sum;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      store(exp(hn::Sub(load({logits}, at, n), splat(log_sum))), others, at, n);
    });
    if (here) store(splat(0), others, target, 1);
  }
}

void softmax_backward_rows(const SoftmaxSliceBackward op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const float* logits = op.logits + row * op.width;
    const Output dlogits = op.dlogits + row * op.width;
    const int64_t target = op.targets[row] - op.first;
    const bool here = target >= 0 && target < op.width;
    const float log_sum = op.log_sum[row];
    const float scale = op.dlog_sum[row];
    const float at_target = here ? std::exp(logits[target] - log_sum) * scale + op.dpicked[row] : 0;
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec share = exp(hn::Sub(load({logits}, at, n), splat(log_sum)));
      store(hn::Mul(share, splat(scale)), dlogits, at, n);
    });
    if (here) store(splat(at_target), dlogits, target, 1);
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(softmax_rows);

void run_cpu(const SoftmaxSlice& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(softmax_rows)(op, begin, end);
  });
}

HWY_EXPORT(softmax_backward_rows);

void run_cpu(const SoftmaxSliceBackward& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(softmax_backward_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
