#pragma once

#include "engine/base/json.h"

namespace shardvox::hub {

/// A YAML file's mapping, two levels deep. What lies deeper is left out.
JsonObject read_yaml(const fs::path& path);

}  // namespace shardvox::hub
