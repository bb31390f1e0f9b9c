// Launching, 16-byte accesses and block-wide reductions for the CUDA kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "kernels/kernel.h"

namespace shardvox::kernels {

using std::int64_t;

inline constexpr int kThreads = 256;
inline constexpr int kWarp = 32;
/// Elements that a thread takes at once: 16 bytes of a 16-bit type, twice that of fp32.
inline constexpr int kWide = 8;
/// Kernels stride over their work, so a grid of this size serves any amount.
#ifndef SHARDVOX_MAX_BLOCKS
#define SHARDVOX_MAX_BLOCKS 8192
#endif
inline constexpr int64_t kMaxBlocks = SHARDVOX_MAX_BLOCKS;

/// Queues `kernel` on up to kMaxBlocks blocks of kThreads, and throws if it cannot start.
template <class... Args>
void launch(const char* name, void (*kernel)(Args...), int64_t blocks, void* stream, Args... args) {
  if (blocks <= 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(std::min(blocks, kMaxBlocks)));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, args...);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("cannot launch the ") + name +
                             " kernel: " + cudaGetErrorString(status));
  }
}

constexpr int64_t blocks_for(int64_t threads) {
  return (threads + kThreads - 1) / kThreads;
}

inline __device__ int64_t thread_index() {
  return static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
}

inline __device__ int64_t thread_count() {
  return static_cast<int64_t>(gridDim.x) * kThreads;
}

/// Whether every buffer that is present is 16-byte aligned at element `at`.
inline bool aligned(std::initializer_list<Input> buffers, int64_t at = 0) {
  return std::ranges::all_of(buffers, [at](Input buffer) {
    return buffer.data == nullptr || reinterpret_cast<std::uintptr_t>((buffer + at).data) % 16 == 0;
  });
}

/// [0, count) as a head of single elements, `packs` aligned runs of kWide, and a tail.
struct Split {
  int64_t head;
  int64_t packs;
  int64_t count;

  int64_t blocks() const { return blocks_for(std::max(packs, count - packs * kWide)); }
};

inline Split split(int64_t count, std::initializer_list<Input> buffers) {
  for (int64_t head = 0; head < kWide && head < count; ++head) {
    if (aligned(buffers, head)) return {head, (count - head) / kWide, count};
  }
  return {count, 0, count};
}

/// N consecutive elements in registers, N being 1 or kWide.
template <int N>
struct Lanes {
  static constexpr int kCount = N;
  float at[N];  // NOLINT(modernize-avoid-c-arrays): std::array is not device code
};

/// Calls body(Lanes<N>{}, index) so that the grid covers `range` once.
template <class Body>
__device__ __forceinline__ void for_each(Split range, Body body) {
  for (int64_t pack = thread_index(); pack < range.packs; pack += thread_count()) {
    body(Lanes<kWide>{}, range.head + pack * kWide);
  }
  const int64_t wide = range.packs * kWide;
  for (int64_t i = thread_index(); i < range.count - wide; i += thread_count()) {
    body(Lanes<1>{}, i < range.head ? i : i + wide);
  }
}

__device__ __forceinline__ float widen(unsigned bits, DType type) {
  return type == DType::bf16 ? __uint_as_float(bits << 16U)
                             : __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits)));
}

__device__ __forceinline__ unsigned narrow(float value, DType type) {
  return type == DType::bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                             : __half_as_ushort(__float2half_rn(value));
}

template <int N>
__device__ __forceinline__ Lanes<N> load(Input from, int64_t index) {
  const void* data = (from + index).data;
  if constexpr (N == 1) {
    if (from.type == DType::f32) return {{*static_cast<const float*>(data)}};
    return {{widen(*static_cast<const std::uint16_t*>(data), from.type)}};
  } else {
    if (from.type == DType::f32) {
      const float4 a = static_cast<const float4*>(data)[0];
      const float4 b = static_cast<const float4*>(data)[1];
      return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    const uint4 pairs = *static_cast<const uint4*>(data);
    const auto low = [&](unsigned pair) { return widen(pair & 0xFFFFU, from.type); };
    const auto high = [&](unsigned pair) { return widen(pair >> 16U, from.type); };
    return {{low(pairs.x), high(pairs.x), low(pairs.y), high(pairs.y), low(pairs.z), high(pairs.z),
             low(pairs.w), high(pairs.w)}};
  }
}

/// For an optional buffer.
template <int N>
__device__ __forceinline__ Lanes<N> load_or_zero(Input from, int64_t index) {
  return from.data == nullptr ? Lanes<N>{} : load<N>(from, index);
}

template <int N>
__device__ __forceinline__ void store(const Lanes<N>& v, Output to, int64_t index) {
  void* data = (to + index).data;
  if constexpr (N == 1) {
    if (to.type == DType::f32) {
      *static_cast<float*>(data) = v.at[0];
    } else {
      *static_cast<std::uint16_t*>(data) = static_cast<std::uint16_t>(narrow(v.at[0], to.type));
    }
  } else if (to.type == DType::f32) {
    static_cast<float4*>(data)[0] = make_float4(v.at[0], v.at[1], v.at[2], v.at[3]);
    static_cast<float4*>(data)[1] = make_float4(v.at[4], v.at[5], v.at[6], v.at[7]);
  } else {
    const auto pair = [&](float low, float high) {
      return narrow(low, to.type) | (narrow(high, to.type) << 16U);
    };
    *static_cast<uint4*>(data) = make_uint4(pair(v.at[0], v.at[1]), pair(v.at[2], v.at[3]),
                                            pair(v.at[4], v.at[5]), pair(v.at[6], v.at[7]));
  }
}

template <int N>
__device__ __forceinline__ Lanes<N> times(Lanes<N> a, const Lanes<N>& b) {
  for (int i = 0; i < N; ++i) a.at[i] *= b.at[i];
  return a;
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Every thread of the warp must call, and each gets the result of its run of `threads`.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine, int threads = kWarp) {
  for (int distance = threads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  return value;
}

/// Every thread of the block must call, and each gets the result. The order is fixed.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  __shared__ T warps[kThreads / kWarp];  // NOLINT(modernize-avoid-c-arrays)
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading `warps`
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, warps[warp]);
  return value;
}

}  // namespace shardvox::kernels
