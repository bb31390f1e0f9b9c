#include "engine/device/device.h"

#include <cstdlib>
#include <cstring>

#include "engine/device/cuda.h"
#include "engine/device/host_memory.h"
#include "engine/device/memory_limits.h"
#include "kernels/cpu.h"

namespace shardvox::device {
namespace {

class CpuDevice final : public Device {
 public:
  at::Device torch() const override { return at::kCPU; }
  std::string name() const override {
    return fmt::format("CPU ({})", kernels::instruction_sets().front());
  }
  Stream& compute() override { return compute_; }

  int64_t memory_limit_bytes() const override { return host_memory_limit_bytes(); }
  // getrusage() would count what the launcher held before it ran this program.
  int64_t peak_memory_bytes() const override {
    return read_proc_bytes("/proc/self/status", "VmHWM:");
  }

 private:
  InlineStream compute_;
};

}  // namespace

std::unique_ptr<Device> open(Kind kind, int local_rank, int local_ranks, bool may_share_gpus) {
  if (const char* name = std::getenv("SHARDVOX_SIMD");
      name != nullptr && !kernels::use_instruction_set(name)) {
    throw InputError("SHARDVOX_SIMD={} cannot run here; choose from {}", name,
                     list_some(kernels::instruction_sets()));
  }
  std::string reason;
  const int visible = kind == Kind::cpu ? 0 : cuda::count(reason);
  if (visible > 0) {
    const bool isolated = std::getenv("SLURM_GPUS_PER_TASK") != nullptr ||
                          std::getenv("SLURM_TRES_PER_TASK") != nullptr ||
                          std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;
    return cuda::open(may_share_gpus ? local_rank % visible
                                     : pick_gpu(local_rank, local_ranks, visible, isolated));
  }
  if (kind == Kind::cuda)
    throw InputError("device = cuda, but {}. Set device=cpu, or run where there is a GPU", reason);
  if (kind == Kind::automatic && cuda::driver_is_unusable())
    throw InputError("{}. Put the driver right, or set device=cpu to run without a GPU", reason);
  use_host_arena();
  // oneDNN would keep code for each of the last 1,024 shapes, and no batch repeats a shape.
  setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32", /*replace=*/0);
  return std::make_unique<CpuDevice>();
}

int64_t host_memory_limit_bytes() {
  return read_host_memory().limit;
}

void copy(Stream& stream, void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  stream.enqueue([=](kernels::Stream on) {
    if (on.cuda) return cuda::copy(to, from, bytes, on.handle);
    std::memcpy(to, from, bytes);
  });
}

int pick_gpu(int local_rank, int local_ranks, int visible, bool isolated) {
  if (local_ranks <= visible) return local_rank;
  // If such ranks do share their one GPU after all, NCCL refuses to start.
  if (visible == 1 && isolated) return 0;
  throw InputError("{} ranks on this host share {} GPUs; start one rank per GPU, or set device=cpu",
                   local_ranks, visible);
}

kernels::Stream stream_of(const at::Tensor& tensor) {
  if (tensor.is_meta()) return {.discards = true};
  if (!tensor.is_cuda()) return {};
  return {true, cuda::current_stream(tensor.get_device())};
}

kernels::DType kernel_type(at::ScalarType type) {
  if (type == at::kBFloat16) return kernels::DType::bf16;
  if (type == at::kHalf) return kernels::DType::f16;
  TORCH_CHECK(type == at::kFloat, "kernels take fp32, bf16 or fp16, not ", type);
  return kernels::DType::f32;
}

}  // namespace shardvox::device
