// The search for the fastest settings that fit, among those that change no result.
#pragma once

#include <set>

#include "workflows/plan/estimate.h"

namespace shardvox::asr {

/// The keys that the search may change.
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
  RunConfig config;  ///< with the chosen settings. If nothing fits, they take the least memory
  Estimate estimate;
  bool fits = false;
  std::vector<std::string> overrides;  ///< the chosen settings, as they would be typed
};

/// The fastest plan within the config's train.memory. The keys in `fixed` stay as they are.
MemoryPlan search_memory_plan(const RunConfig& config, const Estimator& estimator,
                              const std::set<std::string>& fixed);

}  // namespace shardvox::asr
