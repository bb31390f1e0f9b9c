#pragma once

#include "engine/base/json.h"
#include "engine/comm/job.h"

namespace shardvox::asr {

struct ClusterReport {
  Json findings;  ///< the fields of `doctor --json`, but for the versions
  fs::path output_dir;
};

/// Checks the ranks' placement and the output folder, and measures the links. All ranks must call.
ClusterReport examine_cluster(const std::vector<std::string>& overrides, comm::Job& job);

}  // namespace shardvox::asr
