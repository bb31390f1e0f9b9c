#include "kernels/squared_norm.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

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

void run_cuda(const TotalSquares& op, void* stream) {
  launch("total_squares", total_kernel, 1, stream, op);
}

}  // namespace shardvox::kernels
