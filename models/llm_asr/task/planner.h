// What `plan` prints, and what `train` says before it starts.
#pragma once

#include "models/llm_asr/task/estimate.h"

namespace shardvox::asr {

/// The config's estimate at each stage from 0 to 3.
std::vector<Estimate> estimate_stages(const RunConfig& config, const Estimator& estimator);

/// The outcome of a search for settings.
struct Fit {
  bool fits = false;
  std::vector<std::string> settings;  ///< overrides to add to the config
  int64_t peak = 0;                   ///< with them; or, if nothing fits, the least that was found
};

/// The fastest settings that fit in `memory` bytes per rank, among those that change no loss.
Fit cheapest_fit(const RunConfig& config, const Estimator& estimator, int64_t memory);

/// Logs the expected peak, and warns if the run will not fit or will leave a GPU idle.
void log_forecast(const Estimate& estimate, const Estimator& estimator, comm::Runtime& runtime);

Json to_json(const Estimate& estimate);
Json to_json(const Fit& fit);

}  // namespace shardvox::asr
