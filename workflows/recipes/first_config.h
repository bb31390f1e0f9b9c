#pragma once

#include "engine/comm/job.h"

namespace shardvox::asr {

/// A short commented config that is a good start for this model, this data and this machine.
/// `overrides`, which are "table.key=value", are kept, and the rest is chosen around them. All
/// ranks must call.
std::string first_config(const std::string& model, const std::vector<std::string>& manifests,
                         const std::vector<std::string>& overrides, comm::Job& job);

}  // namespace shardvox::asr
