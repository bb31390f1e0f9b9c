#include "workflows/setup/hardware.h"

namespace shardvox::asr {
namespace {

// An estimate is within 8%. A whole device may also gain other users, and its allocator fragments.
constexpr double kUsableShareOfBudget = 0.92;
constexpr double kUsableShareOfDevice = 0.8;

int64_t share_of(int64_t bytes, double share) {
  return static_cast<int64_t>(share * static_cast<double>(bytes));
}

}  // namespace

Hardware Hardware::of(const device::Device& device) {
  return {.cuda = device.torch().is_cuda(),
          .memory = device.available_memory_bytes(),
          .host_memory = device::host_memory_limit_bytes(),
          .has_bf16 = device.has_bf16(),
          .peak_flops = device.peak_flops()};
}

Hardware Hardware::of(comm::Runtime& runtime) {
  comm::Job& job = runtime.job;
  const Hardware own = of(*runtime.device);
  return {.cuda = own.cuda,
          .placement = comm::Placement::of(job.hosts()),
          .memory = job.min(own.memory / runtime.ranks_on_device),
          .host_memory = job.min(own.host_memory / job.local_size()),
          .has_bf16 = job.min(own.has_bf16 ? 1 : 0) == 1,
          .peak_flops = static_cast<double>(job.min(std::llround(own.peak_flops))),
          .cores = job.min(runtime.cores)};
}

int64_t Hardware::gpu_workers() const {
  constexpr int64_t kFewest = 2;
  return std::clamp(cores, kFewest, kMostGpuWorkers);
}

int64_t Hardware::usable_memory(int64_t budget) const {
  return budget > 0 ? share_of(std::min(budget, memory), kUsableShareOfBudget)
                    : share_of(memory, kUsableShareOfDevice);
}

int64_t Hardware::usable_host_memory() const {
  return share_of(host_memory, kUsableShareOfDevice);
}

}  // namespace shardvox::asr
