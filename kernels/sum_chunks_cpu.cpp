#include <vector>

#include "kernels/squared_norm.h"
#include "kernels/sum_chunks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sum_chunks_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

void sum_range(const SumChunks op, int64_t begin, int64_t end) {
  for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    Vec total = load(op.chunk(0), at, n);
    for (int from = 1; from < op.ranks; ++from) total = hn::Add(total, load(op.chunk(from), at, n));
    if (op.accumulate) total = hn::Add(total, load({op.sum}, at, n));
    store(total, {op.sum}, at, n);
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(sum_range);

void run_cpu(const SumChunks& op) {
  std::vector<NormTotals> by_run((op.count + kGrain - 1) / kGrain);
  parallel_for(op.count, kGrain, [&](int64_t begin, int64_t end) {
    if (op.changes_sum()) HWY_DYNAMIC_DISPATCH(sum_range)(op, begin, end);
    if (op.squares != nullptr)  // while the run is in the cache
      run_cpu(SquaredNorm{op.sum + begin, end - begin, &by_run[begin / kGrain]});
  });
  if (op.squares == nullptr) return;
  for (const NormTotals& run : by_run) op.squares[0] += run.squares;
}

}  // namespace shardvox::kernels
#endif
