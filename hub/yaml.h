#pragma once

#include "engine/base/json.h"

namespace shardvox::hub {

/// Throws InputError starting with `where` unless `text` is YAML of bounded depth and size.
Json parse_yaml(const std::string& text, const std::string& where);

/// A YAML file's mapping.
JsonObject read_yaml(const fs::path& path);

}  // namespace shardvox::hub
