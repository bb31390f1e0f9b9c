// Just enough of CUDA to run the kernels' own sources on the host. It checks their indexing,
// barriers and arithmetic, and says nothing of the hardware.
#pragma once

// NOLINTBEGIN: the names are CUDA's
#include <math.h>

#include <array>
#include <bit>
#include <cstdint>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __builtin_assume(condition)
#define __shared__ static  // blocks run one after another

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 gridDim;

namespace shim {
/// Returns why the launch failed, or null.
const char* run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
void block_barrier();
void warp_barrier();
}  // namespace shim

using cudaStream_t = void*;
using cudaError_t = const char*;
inline constexpr cudaError_t cudaSuccess = nullptr;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

template <class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args...),
                               Args... args) {
  return shim::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(args...); });
}

inline const char* cudaGetErrorString(cudaError_t error) {
  return error;
}
inline void __syncthreads() {
  shim::block_barrier();
}

template <class T>
T __shfl_xor_sync(unsigned /*mask*/, T value, unsigned distance) {
  // Shuffles take two tables in turn, so that one barrier serves each.
  static std::array<std::array<T, 1024>, 2> tables;
  static std::array<unsigned, 1024> shuffles;
  std::array<T, 1024>& offered = tables[shuffles[threadIdx.x]++ % 2];
  offered[threadIdx.x] = value;
  shim::warp_barrier();
  return offered[threadIdx.x ^ distance];
}

inline float4 make_float4(float x, float y, float z, float w) {
  return {x, y, z, w};
}
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) {
  return {x, y, z, w};
}
inline float rsqrtf(float x) {
  return 1 / sqrtf(x);
}
inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}
inline unsigned __float_as_uint(float x) {
  return std::bit_cast<unsigned>(x);
}
// NOLINTEND
