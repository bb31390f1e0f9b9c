// The search for the fastest settings that fit, among those that change no result.
#pragma once

#include <set>

#include "workflows/plan/estimate.h"

namespace shardvox::asr {

/// The keys that it may change.
inline constexpr std::array kSearchedKeys{"zero.stage",
                                          "zero.resident_parameters",
                                          "zero.offload_optimizer",
                                          "zero.offload_parameters",
                                          "zero.unit_major",
                                          "train.recompute",
                                          "data.micro_batch_seconds",
                                          "decode.batch_size",
                                          "valid.gather"};

struct MemoryPlan {
  bool fits = false;
  /// Overrides to add to the config. If nothing fits, they are those that take the least.
  std::vector<std::string> settings;
  Estimate estimate;  ///< with them
};

/// For an estimate of at most `memory` bytes on each rank. The keys in `fixed` stay as they are.
MemoryPlan fastest_fit(const RunConfig& config, const Estimator& estimator, int64_t memory,
                       const std::set<std::string>& fixed);

}  // namespace shardvox::asr
