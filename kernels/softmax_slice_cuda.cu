#include "kernels/softmax_slice.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

// A block takes a row.
template <int N>
__global__ void softmax_slice_kernel(SoftmaxSlice op) {
  const int64_t start = int64_t{threadIdx.x} * N;
  constexpr int64_t kStride = int64_t{kThreads} * N;
  for (int64_t row = blockIdx.x; row < op.rows; row += gridDim.x) {
    const Input logits{op.logits + row * op.width};
    const int64_t target = op.targets[row] - op.first;
    const bool here = target >= 0 && target < op.width;
    // Read before the reductions' barriers, since both are overwritten after them.
    const float before = op.log_sum[row];
    const float picked = here ? load<1>(logits, target).at[0] : -INFINITY;

    float rival = -INFINITY;
    for (int64_t at = start; at < op.width; at += kStride) {
      const auto x = load<N>(logits, at);
      for (int i = 0; i < N; ++i) rival = at + i == target ? rival : fmaxf(rival, x.at[i]);
    }
    rival = block_reduce(rival, Max{});
    const float top = fmaxf(fmaxf(before, rival), picked);
    float total = 0;
    for (int64_t at = start; at < op.width; at += kStride) {
      for (const float x : load<N>(logits, at).at) total += expf(x - top);
    }
    const float log_sum = top + logf(block_reduce(total, Sum{}) + expf(before - top));
    for (int64_t at = start; at < op.width; at += kStride) {
      auto x = load<N>(logits, at);
      for (int i = 0; i < N; ++i) x.at[i] = at + i == target ? 0 : expf(x.at[i] - log_sum);
      store(x, op.others, row * op.width + at);
    }
    for (int64_t at = threadIdx.x; at < op.hidden; at += kThreads) {
      const int64_t own = row * op.hidden + at;
      if (op.other_rows != nullptr) op.other_rows[own] *= expf(before - log_sum);
      if (op.target_rows.data != nullptr && here)
        store(load<1>(op.table, target * op.hidden + at), op.target_rows, own);
    }
    if (threadIdx.x == 0) {
      op.log_sum[row] = log_sum;
      op.rival[row] = fmaxf(op.rival[row], rival);
      if (here) op.picked[row] = picked;
    }
  }
}

template <int N>
__global__ void softmax_slice_backward_kernel(SoftmaxSliceBackward op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N) {
    const int64_t row = at / op.width;
    const int64_t target = op.targets[row] - op.first - at % op.width;
    auto x = load<N>({op.logits}, at);
    for (int i = 0; i < N; ++i) {
      x.at[i] =
          expf(x.at[i] - op.log_sum[row]) * op.dlog_sum[row] + (i == target ? op.dpicked[row] : 0);
    }
    store(x, op.dlogits, at);
  }
}

}  // namespace

void run_cuda(const SoftmaxSlice& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({{op.logits}, op.others});
  launch("softmax_slice", wide ? softmax_slice_kernel<kWide> : softmax_slice_kernel<1>, op.rows,
         stream, op);
}

void run_cuda(const SoftmaxSliceBackward& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({{op.logits}, op.dlogits});
  launch("softmax_slice_backward",
         wide ? softmax_slice_backward_kernel<kWide> : softmax_slice_backward_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
