#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <string>

#include "engine/base/settings.h"
#include "engine/device/thread_stream.h"

namespace shardvox::device {

enum class Kind : std::uint8_t { automatic, cpu, cuda };

/// The CPU, or one GPU.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device torch() const = 0;
  virtual std::string name() const = 0;
  /// The stream that LibTorch's operators run on.
  virtual Stream& compute() = 0;
  /// The stream for arithmetic on host memory: the calling thread.
  virtual Stream& host() { return host_; }
  /// A thread for blocking transfers to and from host memory and disks.
  virtual Stream& io() { return io_; }
  /// What all processes on this device can have together.
  virtual int64_t memory_limit_bytes() const = 0;
  /// What this process's tensors can have. On a GPU that leaves out what other processes hold.
  virtual int64_t available_memory_bytes() const { return memory_limit_bytes(); }
  /// Whether the device can compute in bf16. A CPU always can, if need be by widening.
  virtual bool has_bf16() const { return true; }
  /// The peak FLOP/s of a GPU's tensor cores in 16 bits, from its architecture and clock; 0 for a
  /// CPU.
  virtual double peak_flops() const { return 0; }
  /// Host: the most this process has had resident. GPU: the most that was allocated.
  virtual int64_t peak_memory_bytes() const = 0;

  /// Host memory for state that stays, pinned if this is a GPU. LibTorch's own pinned memory is
  /// rounded up to a power of two.
  virtual at::Tensor host_bytes(int64_t count) const { return at::empty({count}, at::kByte); }

  at::TensorOptions options(at::ScalarType type) const { return at::dtype(type).device(torch()); }
  /// Host memory, pinned if this is a GPU.
  at::TensorOptions host_options(at::ScalarType type) const {
    return at::dtype(type).pinned_memory(torch().is_cuda());
  }

 private:
  InlineStream host_;
  ThreadStream io_;
};

/// Opens the device of the rank that is `local_rank` of `local_ranks` on its host. Call it before
/// any LibTorch call, which would settle on having no CUDA. Throws InputError if CUDA is demanded
/// and cannot be had, or if the choice is automatic and the GPU or its driver will not do.
std::unique_ptr<Device> open(Kind kind, int local_rank, int local_ranks, bool may_share_gpus);

/// What this host, or its container or job, has.
int64_t host_memory_limit_bytes();

/// Queues a copy between device memory and host_options() memory.
void copy(Stream& stream, void* to, const void* from, int64_t bytes);

/// Which of `visible` GPUs a rank takes. `isolated`: the launcher gave each task its own GPUs.
int pick_gpu(int local_rank, int local_ranks, int visible, bool isolated);

/// The stream on which a kernel joins LibTorch's operators on `tensor`.
kernels::Stream stream_of(const at::Tensor& tensor);

kernels::DType kernel_type(at::ScalarType type);

/// A tensor's first element, for a kernel. An undefined tensor gives a null buffer.
inline kernels::Output buffer(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.data_ptr(), kernel_type(tensor.scalar_type())};
}

/// The first element of a tensor that is always fp32; null for an undefined one.
inline float* floats(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_meta() ? tensor.data_ptr<float>() : nullptr;
}

}  // namespace shardvox::device
