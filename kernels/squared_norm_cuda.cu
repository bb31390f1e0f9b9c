#include "kernels/squared_norm.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

__global__ void squares_kernel(SquaredNorm op, Split range) {
  double total = 0;
  for_each(range, [&](auto lanes, int64_t index) {
    float part = 0;
    for (const float x : load<decltype(lanes)::kCount>({op.data}, index).at) part += x * x;
    total += part;
  });
  total = block_reduce(total, Sum{});
  if (threadIdx.x == 0) op.scratch[blockIdx.x] = total;
}

__global__ void total_kernel(TotalSquares op) {
  double total = 0;
  for (int64_t i = threadIdx.x; i < op.count; i += kThreads) {
    total += op.partial_sums[i];
    op.partial_sums[i] = 0;
  }
  total = block_reduce(total, Sum{});
  if (threadIdx.x == 0) {
    op.totals->squares += total;
    if (!isfinite(total)) op.totals->non_finite += 1;
  }
}

}  // namespace

void run_cuda(const SquaredNorm& op, void* stream) {
  const Split range = split(op.count, {{op.data}});
  const int64_t parts = std::min({range.blocks(), kMaxBlocks, SquaredNorm::kScratch});
  launch("squares", squares_kernel, parts, stream, op, range);
  run_cuda(TotalSquares{op.scratch, parts, op.totals}, stream);
}

void run_cuda(const TotalSquares& op, void* stream) {
  launch("total_squares", total_kernel, 1, stream, op);
}

}  // namespace shardvox::kernels
