#pragma once

#include "workflows/setup/hardware.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// What the user says of a job that has not started.
struct JobSize {
  int ranks = 1;
  int hosts = 0;       ///< 0 for one, or one for each 8 GPUs
  int64_t memory = 0;  ///< of a rank; 0 if it is not said
};

/// A CPU is taken to be like this machine's, and so is a GPU if it has one, but for the memory that
/// the user names. An unseen GPU is a recent one, on a host with twice the memory of its GPUs.
Hardware assume_hardware(const JobSize& size, const RunConfig& config);

}  // namespace shardvox::asr
