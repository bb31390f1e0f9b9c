#include "kernels/dropout.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

/// x, from element `at` on, under the mask with this key.
template <int N>
__device__ __forceinline__ Lanes<N> masked(Lanes<N> x, const DropoutMasks& masks, std::uint64_t key,
                                           int64_t at) {
  const std::uint64_t seed = combine(masks.row_keys[at / masks.width], key);
  const auto column = static_cast<std::uint32_t>(at % masks.width);
  const float scale = 1 / (1 - masks.rate);
  for (int i = 0; i < N; ++i) {
    const std::uint32_t draw = draw32(seed, column + i) >> DropoutMasks::kUnusedBits;
    x.at[i] = draw < masks.threshold() ? 0 : x.at[i] * scale;
  }
  return x;
}

// The loops over masks have a fixed length, since an index into `keys` would put it on the stack.
template <int N>
__global__ void dropout_kernel(MultiDropout op) {
  const DropoutMasks& masks = op.masks;
  for (int64_t at = thread_index() * N; at < masks.elements(); at += thread_count() * N) {
    const auto x = load<N>(op.x, at);
#pragma unroll
    for (int mask = 0; mask < DropoutMasks::kMost; ++mask) {
      if (mask < masks.count)
        store(masked(x, masks, masks.keys[mask], at), op.y, mask * masks.elements() + at);
    }
  }
}

template <int N>
__global__ void dropout_backward_kernel(MultiDropoutBackward op) {
  const DropoutMasks& masks = op.masks;
  for (int64_t at = thread_index() * N; at < masks.elements(); at += thread_count() * N) {
    auto dx = load<N>(op.dx, at);
#pragma unroll
    for (int mask = 0; mask < DropoutMasks::kMost; ++mask) {
      if (mask >= masks.count) continue;
      const auto term =
          masked(load<N>(op.dy, mask * masks.elements() + at), masks, masks.keys[mask], at);
      for (int i = 0; i < N; ++i) dx.at[i] += term.at[i];
    }
    store(dx, op.dx, at);
  }
}

}  // namespace

void run_cuda(const MultiDropout& op, void* stream) {
  const bool wide = op.masks.width % kWide == 0 && aligned({op.x, op.y});
  launch("dropout", wide ? dropout_kernel<kWide> : dropout_kernel<1>,
         blocks_for(op.masks.elements() / (wide ? kWide : 1)), stream, op);
}

void run_cuda(const MultiDropoutBackward& op, void* stream) {
  const bool wide = op.masks.width % kWide == 0 && aligned({op.dy, op.dx});
  launch("dropout_backward", wide ? dropout_backward_kernel<kWide> : dropout_backward_kernel<1>,
         blocks_for(op.masks.elements() / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
