#pragma once

#include "engine/base/files/file.h"

namespace shardvox::asr {

struct AverageRequest {
  std::string run;
  int best = 0;    ///< how many of the best checkpoints
  std::string by;  ///< the metric that ranks them; empty for the run's own
  int last = 0;    ///< or how many of the newest
  bool overwrite = false;

  fs::path folder() const { return fs::path(run) / "average"; }
};

/// Writes the mean of a run's checkpoints, and returns their steps.
std::vector<int64_t> write_average(const AverageRequest& request);

}  // namespace shardvox::asr
