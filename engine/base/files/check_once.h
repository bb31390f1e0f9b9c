#pragma once

#include <functional>

#include "engine/base/files/file.h"

namespace shardvox {

/// Whether `check` passes, which reads `bytes` of a file to test a `claim`, such as its hash. A
/// pass over many bytes is noted in the cache until the file changes, so other ranks wait for one
/// of them, and later starts do not read it again.
bool check_once(const fs::path& path, std::string_view claim, int64_t bytes,
                const std::function<bool()>& check);

}  // namespace shardvox
