// What all kernels share. An op is a struct of pointers and sizes, given to run().
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SHARDVOX_HOST_DEVICE __host__ __device__
#else
#define SHARDVOX_HOST_DEVICE
#endif

namespace shardvox::kernels {

enum class DType : std::uint8_t { f32, bf16, f16 };

SHARDVOX_HOST_DEVICE constexpr std::int64_t size_of(DType type) {
  return type == DType::f32 ? 4 : 2;
}

/// Elements that a kernel reads. Arithmetic on them is always fp32.
struct Input {
  const void* data = nullptr;
  DType type = DType::f32;

  SHARDVOX_HOST_DEVICE Input operator+(std::int64_t elements) const {
    return {static_cast<const char*>(data) + elements * size_of(type), type};
  }
};

/// Elements that a kernel writes, rounded to the nearest even.
struct Output {
  void* data = nullptr;
  DType type = DType::f32;

  SHARDVOX_HOST_DEVICE Output operator+(std::int64_t elements) const {
    return {static_cast<char*>(data) + elements * size_of(type), type};
  }
  SHARDVOX_HOST_DEVICE operator Input() const { return {data, type}; }
};

/// Where a kernel runs: at once on the calling thread and its OpenMP team, or queued on a
/// cudaStream_t of the current GPU.
struct Stream {
  bool cuda = false;
  void* handle = nullptr;
  bool discards = false;  ///< the buffers hold no data, so nothing runs
};

/// Buffers need no alignment beyond their type's, and any size may be 0.
template <class Op>
void run(const Op& op, Stream stream = {}) {
  if (stream.discards) return;
  if constexpr (SHARDVOX_WITH_CUDA) {
    if (stream.cuda) return run_cuda(op, stream.handle);
  }
  run_cpu(op);
}

}  // namespace shardvox::kernels
