#include "kernels/norm.h"

#include "kernels/columns.cuh"
#include "kernels/dropout.cuh"
#include "kernels/sum_rows.h"

namespace shardvox::kernels {
namespace {

__device__ __forceinline__ float warp_mean(float own_sum, int64_t width) {
  return warp_reduce(own_sum, Sum{}) / static_cast<float>(width);
}

template <int N>
__device__ __forceinline__ void write_output(const Norm& op, const Lanes<N>& normed, int64_t row,
                                             int64_t at) {
  const auto weight = load<N>(op.weight, at);
  auto y = load_or_zero<N>(op.bias, at);
  for (int i = 0; i < N; ++i) y.at[i] += normed.at[i] * weight.at[i];
  store(y, op.y, row * op.width + at);
  apply_dropout<N>(op.dropout, row, at);
}

// A warp takes a row. It reads the row up to four times, but from memory only once.
template <int N>
__global__ void norm_kernel(Norm op) {
  const int64_t lane = threadIdx.x % kWarp;
  constexpr int64_t kStride = int64_t{kWarp} * N;
  const Input input = op.normalised();
  for (int64_t row = thread_index() / kWarp; row < op.rows; row += thread_count() / kWarp) {
    const int64_t first = row * op.width;
    if (op.sum.data != nullptr) {
      for (int64_t at = lane * N; at < op.width; at += kStride) {
        const auto x = load<N>(op.x, first + at);
        auto sum = load_or_zero<N>(op.branch, first + at);
        for (int i = 0; i < N; ++i) sum.at[i] += x.at[i];
        store(sum, op.sum, first + at);
      }
    }
    float mean = 0;
    if (op.mean != nullptr) {
      float total = 0;
      for (int64_t at = lane * N; at < op.width; at += kStride) {
        for (const float x : load<N>(input, first + at).at) total += x;
      }
      mean = warp_mean(total, op.width);
      if (lane == 0) op.mean[row] = mean;
    }
    float squares = 0;
    for (int64_t at = lane * N; at < op.width; at += kStride) {
      for (const float x : load<N>(input, first + at).at) squares += (x - mean) * (x - mean);
    }
    const float inverse = rsqrtf(warp_mean(squares, op.width) + op.eps);
    if (lane == 0) op.inverse_rms[row] = inverse;
    for (int64_t at = lane * N; at < op.width; at += kStride) {
      auto normed = load<N>(input, first + at);
      for (float& x : normed.at) x = (x - mean) * inverse;
      write_output(op, normed, row, at);
    }
  }
}

template <int N>
__device__ __forceinline__ Lanes<N> load_normed(const NormBackward& op, int64_t row, int64_t at) {
  const float mean = op.mean == nullptr ? 0 : op.mean[row];
  const float inverse = op.inverse_rms[row];
  auto values = load<N>(op.x, row * op.width + at);
  for (float& x : values.at) x = (x - mean) * inverse;
  return values;
}

// With g = dy * weight: dx = (g - mean(g) - normed * mean(g * normed)) * inverse_rms. RMSNorm has
// no mean(g).
template <int N>
__global__ void norm_dx_kernel(NormBackward op) {
  const int64_t lane = threadIdx.x % kWarp;
  constexpr int64_t kStride = int64_t{kWarp} * N;
  for (int64_t row = thread_index() / kWarp; row < op.rows; row += thread_count() / kWarp) {
    const int64_t first = row * op.width;
    float sum_g = 0;
    float sum_g_normed = 0;
    for (int64_t at = lane * N; at < op.width; at += kStride) {
      const auto normed = load_normed<N>(op, row, at);
      if (op.rebuild.y.data != nullptr) write_output(op.rebuild, normed, row, at);
      const auto g = times(load<N>(op.dy, first + at), load<N>(op.weight, at));
      for (int i = 0; i < N; ++i) {
        sum_g += g.at[i];
        sum_g_normed += g.at[i] * normed.at[i];
      }
    }
    const float mean_g = op.mean == nullptr ? 0 : warp_mean(sum_g, op.width);
    const float mean_g_normed = warp_mean(sum_g_normed, op.width);
    const float inverse = op.inverse_rms[row];
    for (int64_t at = lane * N; at < op.width; at += kStride) {
      const auto normed = load_normed<N>(op, row, at);
      const auto g = times(load<N>(op.dy, first + at), load<N>(op.weight, at));
      auto dx = load_or_zero<N>(op.dresidual, first + at);
      for (int i = 0; i < N; ++i)
        dx.at[i] += (g.at[i] - mean_g - normed.at[i] * mean_g_normed) * inverse;
      store(dx, op.dx, first + at);
    }
  }
}

template <int N>
__global__ void norm_dweight_kernel(NormBackward op, WeightGradientSums<N> sums) {
  sums.sum(
      [&](int64_t row, int64_t at) {
        return times(load<N>(op.dy, row * op.width + at), load_normed<N>(op, row, at));
      },
      [&](int64_t part, int64_t at, float total) { op.scratch[part * op.width + at] = total; });
}

template <int N>
void launch_backward(const NormBackward& op, void* stream) {
  // It comes first, since it may add to dy.
  launch("norm_dx", norm_dx_kernel<N>, blocks_for(op.rows * kWarp), stream, op);
  if (op.dweight == nullptr) return;
  const auto sums = WeightGradientSums<N>::of(op.rows, op.width, NormBackward::kParts);
  launch("norm_dweight", norm_dweight_kernel<N>, sums.blocks(), stream, op, sums);
  run_cuda(SumRows{{op.scratch}, op.width, op.dweight, sums.parts, op.width}, stream);
}

bool has_aligned_buffers(const Norm& op) {
  return aligned({op.x, op.weight, op.bias, op.y, op.sum, op.branch}) &&
         dropout_is_aligned(op.dropout);
}

}  // namespace

void run_cuda(const Norm& op, void* stream) {
  const bool wide = op.width % kWide == 0 && has_aligned_buffers(op);
  launch("norm", wide ? norm_kernel<kWide> : norm_kernel<1>, blocks_for(op.rows * kWarp), stream,
         op);
}

void run_cuda(const NormBackward& op, void* stream) {
  const bool wide = op.width % kWide == 0 &&
                    aligned({op.x, op.weight, op.dy, op.dresidual, op.dx}) &&
                    has_aligned_buffers(op.rebuild);
  wide ? launch_backward<kWide>(op, stream) : launch_backward<1>(op, stream);
}

}  // namespace shardvox::kernels
