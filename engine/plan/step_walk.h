// The one reader of the schedule for counting. It follows a step as the engine and its stores
// would, and tells a counter what they do, without doing any of it.
#pragma once

#include "engine/zero/partition.h"
#include "engine/zero/schedule.h"

namespace shardvox::zero {

/// What a step does, in order. A counter overrides the events that cost what it counts.
class StepCounter {
 public:
  virtual ~StepCounter() = default;

  /// A unit's forward or backward pass. `visit` counts those passes within the round.
  virtual void run_unit(const Action& /*action*/, std::size_t /*visit*/, std::size_t /*round*/) {}

  /// A block that is sharded or offloaded is asked for. `is_held` says that an earlier fetch of it
  /// has not been released.
  virtual void fetch(std::size_t /*block*/, bool /*is_held*/) {}
  /// A block's values are needed now, decoded.
  virtual void acquire(std::size_t /*block*/) {}
  /// A block's decoded values are dropped. `is_held` says that another fetch keeps it gathered.
  virtual void release(std::size_t /*block*/, bool /*is_held*/) {}

  /// A block's gradient bucket is bound. `is_fresh` says that it starts from zero.
  virtual void open_bucket(std::size_t /*block*/, bool /*is_fresh*/) {}
  /// A block's bucket starts to be reduced. `is_last` says that this completes the step's sum.
  virtual void start_reduction(std::size_t /*block*/, bool /*is_last*/) {}
  /// Compute waits for the oldest reduction in flight, and takes its buffers back.
  virtual void finish_reduction() {}
};

/// Walks `rounds` rounds of the schedule, up to the end of the last reduction.
void walk_step(const Partition& partition, const std::vector<Action>& schedule, std::size_t rounds,
               StepCounter& counter);

}  // namespace shardvox::zero
