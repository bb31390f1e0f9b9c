#include "kernels/dropout.cuh"

namespace shardvox::kernels {
namespace {

template <int N>
__global__ void dropout_kernel(MultiDropout op) {
  const int64_t width = op.masks.width;
  for (int64_t at = thread_index() * N; at < op.masks.elements(); at += thread_count() * N)
    apply_dropout<N>(op, at / width, at % width);
}

}  // namespace

void run_cuda(const MultiDropout& op, void* stream) {
  const bool wide = op.masks.width % kWide == 0 && dropout_is_aligned(op);
  launch("dropout", wide ? dropout_kernel<kWide> : dropout_kernel<1>,
         blocks_for(op.masks.elements() / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
