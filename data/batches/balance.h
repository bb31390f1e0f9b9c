#pragma once

#include <cstdint>
#include <vector>

namespace shardvox::data {

struct Load {
  double cost;     ///< time, in any unit
  double seconds;  ///< audio held, padding included
};

/// [round][rank]: indices in the step's batch, in rising order. Any may be empty.
using StepPlan = std::vector<std::vector<std::vector<std::int64_t>>>;

/// Splits a step over ranks, and into as few rounds as keep each micro-batch within `cap` seconds
/// (0 for no cap) or to one utterance. The ranks of a round get nearly equal costs. Every rank
/// computes the same plan.
StepPlan plan_step(const std::vector<Load>& loads, int ranks, double cap);

}  // namespace shardvox::data
