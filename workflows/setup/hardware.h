#pragma once

#include "engine/comm/placement.h"
#include "engine/comm/runtime.h"

namespace shardvox::asr {

/// What a run is planned for.
struct Hardware {
  bool cuda = false;
  comm::Placement placement;
  // For each rank.
  int64_t memory = 0;
  int64_t host_memory = 0;
  bool has_bf16 = true;
  /// Of a GPU's tensor cores in 16 bits; 0 if it is not known.
  double peak_flops = 0;
  int64_t cores = kMostGpuWorkers;

  static constexpr int64_t kMostGpuWorkers = 8;

  /// The least that any rank has. All ranks must call.
  static Hardware of(comm::Runtime& runtime);

  /// The hardware of one rank that has `device` to itself.
  static Hardware of(const device::Device& device);

  /// The threads that read audio for a GPU, which takes it faster than a few can decode it.
  int64_t gpu_workers() const;

  /// What an estimate may come to, with room to spare for what it misses. `budget` is a limit that
  /// the user set on a rank's peak, or 0.
  int64_t usable_memory(int64_t budget = 0) const;
  int64_t usable_host_memory() const;
};

}  // namespace shardvox::asr
