// What a run would otherwise have to remove or to replace, and that may not be its own to lose.
#pragma once

#include "engine/base/files/file.h"

namespace shardvox::checkpoint {

inline constexpr const char* kSetAside = "set-aside";

/// Moves an entry of a run's folder below its kSetAside, and logs that.
void move_aside(const fs::path& entry);
/// Copies a file of a run's folder below its kSetAside, and logs that.
void keep_copy_aside(const fs::path& file);

}  // namespace shardvox::checkpoint
