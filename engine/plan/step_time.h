// How long a step takes, from counted work and the hardware's rates. The schedule is static, so
// walking it with a clock for each stream shows which transfers hide behind compute.
#pragma once

#include "engine/comm/rates.h"
#include "engine/nn/rehearsal.h"
#include "engine/zero/partition.h"

namespace shardvox::zero {

/// What a GPU's host takes for one pass of a unit. It is assumed: about twice the dry GPU's time,
/// on which a launch costs nothing.
inline constexpr double kSecondsToLaunchAVisit = 250e-6;

struct StepWork {
  /// The work of each unit's pass in a rehearsed round, in the schedule's order.
  std::vector<nn::Work> visits;
  /// For each walk of the schedule, the busiest rank's work over the rehearsed one.
  std::vector<double> rounds;
  /// The share of what lies in files that the page cache cannot hold.
  double uncached_share = 1;
};

/// The parts of a step's seconds. A transfer counts only where compute waits for it.
struct StepTime {
  double compute = 0;
  double launches = 0;  ///< a GPU waits for its host
  double within_host = 0;
  double between_hosts = 0;
  double offload = 0;

  double total() const { return compute + launches + within_host + between_hosts + offload; }
};

/// `rates` must be complete.
StepTime estimate_step_time(const nn::Model& model, const Partition& partition,
                            const StepWork& work, const comm::Rates& rates);

}  // namespace shardvox::zero
