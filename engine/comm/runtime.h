#pragma once

#include <memory>

#include "engine/base/settings.h"
#include "engine/comm/communicator.h"
#include "engine/comm/job.h"
#include "engine/device/device.h"

namespace shardvox::comm {

struct RuntimeConfig {
  enum class Transport : std::uint8_t { nccl, mpi };

  device::Kind device = device::Kind::automatic;
  int64_t threads = 0;
  Transport transport = Transport::nccl;
  bool tf32 = false;
  bool deterministic = false;

  void describe(Settings& settings);
};

/// What a rank computes with: its device, its threads, and the communicator for that device.
struct Runtime {
  /// All ranks must call, before any of them makes a tensor.
  Runtime(Job& owner, const RuntimeConfig& config);

  Job& job;
  std::unique_ptr<device::Device> device;
  std::unique_ptr<Communicator> communicator;
  int cores = 1;  ///< this rank's share of its host's
  int ranks_on_device = 1;
};

}  // namespace shardvox::comm
