#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/squared_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/squared_norm_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

float squares(const float* data, int64_t begin, int64_t end) {
  // Four sums, so that each addition need not wait for the one before.
  Vec a = splat(0);
  Vec b = a;
  Vec c = a;
  Vec d = a;
  const auto add = [&](Vec& total, int64_t at, int64_t n) SHARDVOX_LANES {
    const Vec x = load({data}, at, n);
    total = hn::MulAdd(x, x, total);
  };
  for (; begin + 4 * lanes() <= end; begin += 4 * lanes()) {
    add(a, begin, lanes());
    add(b, begin + lanes(), lanes());
    add(c, begin + 2 * lanes(), lanes());
    add(d, begin + 3 * lanes(), lanes());
  }
  for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES { add(a, at, n); });
  return sum(hn::Add(hn::Add(a, b), hn::Add(c, d)));
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(squares);

void run_cpu(const SquaredNorm& op) {
  std::vector<double> parts((op.count + kGrain - 1) / kGrain);
  parallel_for(op.count, kGrain, [&](int64_t begin, int64_t end) {
    parts[begin / kGrain] = HWY_DYNAMIC_DISPATCH(squares)(op.data, begin, end);
  });
  run_cpu(TotalSquares{parts.data(), std::ssize(parts), op.totals});
}

void run_cpu(const TotalSquares& op) {
  const double total = std::accumulate(op.partial_sums, op.partial_sums + op.count, 0.0);
  std::fill_n(op.partial_sums, op.count, 0.0);
  op.totals->squares += total;
  if (!std::isfinite(total)) op.totals->non_finite += 1;
}

}  // namespace shardvox::kernels
#endif
