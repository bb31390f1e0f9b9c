#include "kernels/rms_norm.h"

#include "kernels/launch.cuh"
#include "kernels/sum_chunks.h"

namespace shardvox::kernels {
namespace {

// A warp takes a row, so the narrow rows of per-head norms waste few threads.
template <int N>
__global__ void rms_norm_kernel(RmsNorm op) {
  const int64_t lane = threadIdx.x % kWarp;
  for (int64_t row = thread_index() / kWarp; row < op.rows; row += thread_count() / kWarp) {
    const int64_t first = row * op.width;
    float squares = 0;
    for (int64_t at = lane * N; at < op.width; at += int64_t{kWarp} * N) {
      for (const float x : load<N>(op.x, first + at).at) squares += x * x;
    }
    const float inverse =
        rsqrtf(warp_reduce(squares, Sum{}) / static_cast<float>(op.width) + op.eps);
    if (lane == 0) op.inverse_rms[row] = inverse;
    for (int64_t at = lane * N; at < op.width; at += int64_t{kWarp} * N) {
      auto y = load<N>(op.x, first + at);
      const auto weight = load<N>(op.weight, at);
      for (int i = 0; i < N; ++i) y.at[i] = y.at[i] * inverse * weight.at[i];
      store(y, op.y, first + at);
    }
  }
}

template <int N>
__global__ void rms_norm_dx_kernel(RmsNormBackward op) {
  const int64_t lane = threadIdx.x % kWarp;
  for (int64_t row = thread_index() / kWarp; row < op.rows; row += thread_count() / kWarp) {
    const int64_t first = row * op.width;
    const float inverse = op.inverse_rms[row];
    float dot = 0;
    for (int64_t at = lane * N; at < op.width; at += int64_t{kWarp} * N) {
      const auto x = load<N>(op.x, first + at);
      const auto dy = load<N>(op.dy, first + at);
      const auto weight = load<N>(op.weight, at);
      for (int i = 0; i < N; ++i) dot += dy.at[i] * (x.at[i] * inverse) * weight.at[i];
    }
    const float along = warp_reduce(dot, Sum{}) / static_cast<float>(op.width) * inverse;
    for (int64_t at = lane * N; at < op.width; at += int64_t{kWarp} * N) {
      const auto x = load<N>(op.x, first + at);
      const auto dy = load<N>(op.dy, first + at);
      const auto weight = load<N>(op.weight, at);
      auto dx = op.residual.data != nullptr ? load<N>(op.residual, first + at) : Lanes<N>{};
      for (int i = 0; i < N; ++i) dx.at[i] += (dy.at[i] * weight.at[i] - x.at[i] * along) * inverse;
      store(dx, op.dx, first + at);
    }
  }
}

// A thread sums one column of one part, so no atomics are needed.
__global__ void rms_norm_dweight_kernel(RmsNormBackward op) {
  constexpr int64_t kParts = RmsNormBackward::kParts;
  for (int64_t i = thread_index(); i < kParts * op.width; i += thread_count()) {
    const int64_t column = i % op.width;
    float total = 0;
    for (int64_t row = i / op.width; row < op.rows; row += kParts) {
      const int64_t at = row * op.width + column;
      total += load<1>(op.dy, at).at[0] * (load<1>(op.x, at).at[0] * op.inverse_rms[row]);
    }
    op.scratch[i] = total;
  }
}

}  // namespace

void run_cuda(const RmsNorm& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.weight, op.y});
  launch("rms_norm", wide ? rms_norm_kernel<kWide> : rms_norm_kernel<1>,
         blocks_for(op.rows * kWarp), stream, op);
}

void run_cuda(const RmsNormBackward& op, void* stream) {
  constexpr int kParts = RmsNormBackward::kParts;
  if (op.dweight != nullptr) {
    launch("rms_norm_dweight", rms_norm_dweight_kernel, blocks_for(kParts * op.width), stream, op);
    run_cuda(SumChunks{{op.scratch}, {op.scratch}, 0, kParts, op.dweight, op.width, true}, stream);
  }
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.weight, op.dy, op.residual, op.dx});
  launch("rms_norm_dx", wide ? rms_norm_dx_kernel<kWide> : rms_norm_dx_kernel<1>,
         blocks_for(op.rows * kWarp), stream, op);
}

}  // namespace shardvox::kernels
