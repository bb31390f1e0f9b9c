#pragma once

#include "engine/comm/rates.h"
#include "engine/comm/runtime.h"

namespace shardvox::comm {

/// The least time that `work` takes the slowest rank, over a few tries. All ranks must call, and
/// `work` must return only once it is done.
double best_seconds(Job& job, const std::function<void()>& work);

/// Measures the hardware with all ranks at work together, so all must call. Products are of
/// operands of `type`. The disk is the one that holds `folder`, unless that is empty. What the job
/// has none of stays unknown.
Rates measure_rates(Runtime& runtime, at::ScalarType type, const fs::path& folder);

}  // namespace shardvox::comm
