// Files that are made once, however many threads and processes want them.
#pragma once

#include <functional>

#include "engine/base/files/file.h"

namespace shardvox {

/// A file's size and time of change, or nothing if it is absent.
std::string file_stamp(const fs::path& path);

/// The file in `cache` that stands for `identity`. If there is none yet, `make` writes it to the
/// path that it is given.
fs::path make_once(const fs::path& cache, std::string_view identity,
                   const std::function<void(const fs::path&)>& make);

}  // namespace shardvox
