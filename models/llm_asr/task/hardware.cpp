#include "models/llm_asr/task/hardware.h"

namespace shardvox::asr {
namespace {

// An estimate is within 8%. A whole device also has other users, and its allocator fragments.
constexpr double kUsableShareOfBudget = 0.92;
constexpr double kUsableShareOfDevice = 0.8;

int64_t share_of(int64_t bytes, double share) {
  return static_cast<int64_t>(share * static_cast<double>(bytes));
}

}  // namespace

Hardware Hardware::of(comm::Runtime& runtime) {
  comm::Job& job = runtime.job;
  const bool cuda = runtime.device->torch().is_cuda();
  const int ranks_on_device = cuda ? 1 : job.local_size();
  return {.cuda = cuda,
          .placement = comm::Placement::of(job.hosts()),
          .memory = job.least(runtime.device->memory_limit_bytes() / ranks_on_device),
          .host_memory = job.least(device::host_memory_limit_bytes() / job.local_size())};
}

int64_t Hardware::usable_memory() const {
  return budget > 0 ? share_of(budget, kUsableShareOfBudget)
                    : share_of(memory, kUsableShareOfDevice);
}

int64_t Hardware::usable_host_memory() const {
  return share_of(host_memory, kUsableShareOfDevice);
}

}  // namespace shardvox::asr
