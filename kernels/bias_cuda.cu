#include "kernels/bias.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

template <int N>
__device__ __forceinline__ Lanes<N> load_biased(Input x, Input bias, int64_t at, int64_t width) {
  auto sum = load<N>(x, at);
  const auto term = load_or_zero<N>(bias, at % width);
  for (int i = 0; i < N; ++i) sum.at[i] += term.at[i];
  return sum;
}

__device__ __forceinline__ float normal_distribution(float z) {
  return 0.5F * (1 + erff(z * kInverseSqrtTwo));
}

template <int N>
__global__ void fill_bias_kernel(FillBias op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N)
    store(load<N>(op.bias, at % op.width), op.y, at);
}

template <int N>
__global__ void bias_gelu_kernel(BiasGelu op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N) {
    auto values = load_biased<N>(op.x, op.bias, at, op.width);
    for (float& z : values.at) z *= normal_distribution(z);
    store(values, op.y, at);
  }
}

template <int N>
__global__ void bias_gelu_backward_kernel(BiasGeluBackward op) {
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N) {
    const auto biased = load_biased<N>(op.x, op.bias, at, op.width);
    auto gradient = load<N>(op.dy, at);
    for (int i = 0; i < N; ++i) {
      const float z = biased.at[i];
      const float density = expf(-0.5F * z * z) * kInverseSqrtTwoPi;
      gradient.at[i] *= normal_distribution(z) + z * density;
    }
    store(gradient, op.dx, at);
  }
}

}  // namespace

void run_cuda(const FillBias& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.bias, op.y});
  launch("fill_bias", wide ? fill_bias_kernel<kWide> : fill_bias_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

void run_cuda(const BiasGelu& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.bias, op.y});
  launch("bias_gelu", wide ? bias_gelu_kernel<kWide> : bias_gelu_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

void run_cuda(const BiasGeluBackward& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.bias, op.dy, op.dx});
  launch("bias_gelu_backward",
         wide ? bias_gelu_backward_kernel<kWide> : bias_gelu_backward_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
