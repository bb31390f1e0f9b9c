#include <algorithm>

#include "kernels/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sum_rows_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void sum_columns(const SumRows op, int64_t begin, int64_t end) {
  // A band is summed in registers. That also keeps the rounding of a long sum small.
  constexpr int64_t kBandRows = 32;
  for (int64_t first = 0; first < op.rows; first += kBandRows) {
    const int64_t last = std::min(op.rows, first + kBandRows);
    for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      Vec band = splat(0);
      for (int64_t row = first; row < last; ++row)
        band = hn::Add(band, load(op.x, row * op.stride + at, n));
      store(hn::Add(load({op.sum}, at, n), band), {op.sum}, at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(sum_columns);

void run_cpu(const SumRows& op) {
  constexpr int64_t kColumnsPerTask = 256;
  parallel_for(op.width, kColumnsPerTask, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_columns)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
