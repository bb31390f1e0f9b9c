// What `plan` prints, and what `train` settles and says before it starts.
#pragma once

#include "workflows/plan/memory_plan.h"

namespace shardvox::asr {

class SpeechTask;

/// The config's estimate at each stage from 0 to 3.
std::vector<Estimate> estimate_stages(const RunConfig& config, const Estimator& estimator);

/// Of those that the search may change.
std::set<std::string> keys_set_by_user(const Settings& settings);

/// What train.memory chooses for the keys that `settings` was not given.
MemoryPlan fit_to_budget(const RunConfig& config, const Settings& settings,
                         const Estimator& estimator);

/// A sentence on the settings that change the result a little, and would do better than `fit` in
/// `memory`: by fitting at all, or with no offload. Empty if there are none.
std::string lossy_advice(const RunConfig& config, SpeechLlm& llm, const Estimator& estimator,
                         int64_t memory, std::set<std::string> fixed, const MemoryPlan& fit);

/// decode.batch_size or, on a GPU unless it was set, the largest for which the run still fits.
int64_t validation_batch_size(const RunConfig& config, const Settings& settings,
                              const Estimator& estimator);

/// Applies train.memory to `config`, to which `settings` is bound, and logs what to expect. All
/// ranks must call.
void plan_run(RunConfig& config, Settings& settings, SpeechLlm& llm, SpeechTask& task,
              Hardware hardware, comm::Job& job);

/// What takes most of the time that is not compute, or "compute" if that is little.
std::string limit_of(const Estimate& estimate);

Json to_json(const Estimate& estimate);
Json to_json(const MemoryPlan& fit);

}  // namespace shardvox::asr
