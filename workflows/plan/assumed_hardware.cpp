#include "workflows/plan/assumed_hardware.h"

#include "engine/device/cuda.h"

namespace shardvox::asr {
namespace {

bool sees_gpu() {
  std::string reason;
  return device::cuda::count(reason) > 0;
}

/// `device = "cuda"` plans for a GPU on a machine that has none.
bool plans_for_gpu(device::Kind kind) {
  return kind == device::Kind::cuda || (kind == device::Kind::automatic && sees_gpu());
}

comm::Placement placement_for(const JobSize& size, bool cuda) {
  constexpr int kUsualGpusPerHost = 8;
  int hosts = size.hosts;
  const bool fills_hosts = cuda && size.ranks % kUsualGpusPerHost == 0;
  if (hosts == 0) hosts = fills_hosts ? size.ranks / kUsualGpusPerHost : 1;
  if (size.ranks % hosts != 0)
    throw InputError("--hosts {} does not divide --ranks {}, which counts those of all hosts",
                     hosts, size.ranks);
  return {size.ranks, hosts};
}

/// This machine's GPU, unless it has none that a run could use, as a login node may not.
std::optional<Hardware> own_gpu() {
  if (!sees_gpu()) return std::nullopt;
  try {
    return Hardware::of(*device::cuda::open(/*index=*/0));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

Hardware assume_hardware(const JobSize& size, const RunConfig& config) {
  constexpr int64_t kUsualGpuMemory = int64_t{80} << 30;
  const bool cuda = plans_for_gpu(config.runtime.device);
  const comm::Placement placement = placement_for(size, cuda);
  const int64_t own_host_memory = device::host_memory_limit_bytes() / placement.ranks_per_host();
  Hardware hardware{.memory = own_host_memory, .host_memory = own_host_memory};
  if (cuda) {
    const std::optional<Hardware> own = own_gpu();
    hardware = own.value_or(Hardware{.cuda = true, .memory = kUsualGpuMemory});
    if (size.memory > 0) hardware.memory = size.memory;
    hardware.host_memory = own ? own_host_memory : 2 * hardware.memory;
  }
  // The job may be meant for a larger machine than this one.
  hardware.memory = std::max({hardware.memory, size.memory, config.budget_bytes()});
  hardware.placement = placement;
  return hardware;
}

}  // namespace shardvox::asr
