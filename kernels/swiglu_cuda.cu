#include "kernels/swiglu.h"

#include "kernels/dropout.cuh"

namespace shardvox::kernels {
namespace {

__device__ float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}

template <int N>
__device__ __forceinline__ void activate(const SwiGlu& op, int64_t row, int64_t at) {
  const int64_t from = at + row * op.width;
  const auto gate = load<N>(op.x, from);
  auto y = load<N>(op.x, from + op.width);
  for (int i = 0; i < N; ++i) y.at[i] *= gate.at[i] * sigmoid(gate.at[i]);
  store(y, op.y, at);
  apply_dropout<N>(op.dropout, row, at - row * op.width);
}

template <int N>
__global__ void swiglu_kernel(SwiGlu op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N)
    activate<N>(op, at / op.width, at);
}

template <int N>
__global__ void swiglu_backward_kernel(SwiGluBackward op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N) {
    const int64_t row = at / op.width;
    if (op.rebuild.y.data != nullptr) activate<N>(op.rebuild, row, at);
    const int64_t from = at + row * op.width;
    const auto dy = load<N>(op.dy, at);
    auto gate = load<N>(op.x, from);
    auto up = load<N>(op.x, from + op.width);
    for (int i = 0; i < N; ++i) {
      const float open = sigmoid(gate.at[i]);
      const float silu = gate.at[i] * open;
      gate.at[i] = dy.at[i] * up.at[i] * (open + silu * (1 - open));
      up.at[i] = dy.at[i] * silu;
    }
    store(gate, op.dx, from);
    store(up, op.dx, from + op.width);
  }
}

}  // namespace

void run_cuda(const SwiGlu& op, void* stream) {
  const bool wide =
      op.width % kWide == 0 && aligned({op.x, op.y}) && dropout_is_aligned(op.dropout);
  launch("swiglu", wide ? swiglu_kernel<kWide> : swiglu_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

void run_cuda(const SwiGluBackward& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.dy, op.dx, op.rebuild.y}) &&
                    dropout_is_aligned(op.rebuild.dropout);
  launch("swiglu_backward", wide ? swiglu_backward_kernel<kWide> : swiglu_backward_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
