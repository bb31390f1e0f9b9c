// The one planner, for `train`, `plan` and `init`.
#pragma once

#include "workflows/plan/memory_plan.h"

namespace shardvox::asr {

class Planner {
 public:
  /// `run` must outlive it. Only one rank need make one.
  Planner(const OpenRun& run, const Hardware& hardware);

  const Estimator& estimator() const { return estimator_; }
  /// The config's estimate at each stage from 0 to 3.
  std::vector<Estimate> estimate_stages(const RunConfig& config) const;
  /// What `train` does: train.memory chooses the keys that the user left, if it is set, and a GPU
  /// decodes as many utterances at once as fit.
  MemoryPlan plan() const;
  /// How to keep a rank within `bytes`, with the margin of train.memory. A config that does so
  /// stays as it is, and any of another's keys may change.
  MemoryPlan plan_for(int64_t bytes) const;
  /// Whether setting train.memory to `bytes` would be enough, with the user's other keys.
  bool fits_by_budget(int64_t bytes) const;
  /// A sentence on the settings that change the result a little, and would do better than `plan`:
  /// by fitting at all, or with no offload. Empty if there are none. `fixed` keys stay as they are.
  std::string lossy_advice(const MemoryPlan& plan, std::set<std::string> fixed) const;
  /// The keys, of those that a plan may change, that the user set.
  const std::set<std::string>& users_keys() const { return users_keys_; }

 private:
  MemoryPlan search(const RunConfig& config, const std::set<std::string>& fixed) const;
  RunConfig with_budget(int64_t bytes) const;
  /// The plan that train.memory chooses or, without that key, the config as it is.
  MemoryPlan plan_training() const;
  int64_t largest_decoding_batch(const MemoryPlan& plan) const;

  const RunConfig& config_;
  SpeechLlm& llm_;
  Estimator estimator_;
  std::set<std::string> users_keys_;
};

/// The run's config with its memory plan, which rank 0 makes and logs. Throws InputError if nothing
/// fits a size that the user gave. All ranks must call.
BoundConfig plan_run(const OpenRun& run, const Hardware& hardware, comm::Job& job);

}  // namespace shardvox::asr
