#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

inline constexpr int kFinished = 0;
inline constexpr int kSavedButUnfinished = 75;  // EX_TEMPFAIL, which schedulers requeue

/// Trains, or resumes, until the run is finished or asked to stop, and returns the exit status.
/// `settings` are written out as the resolved config. All ranks must call, inside Job::run().
int train(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime);

}  // namespace shardvox::train
