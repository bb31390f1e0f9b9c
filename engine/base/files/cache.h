// The cache folder, and files that are made once in it, however many threads and processes want
// them.
#pragma once

#include <functional>

#include "engine/base/files/file.h"

namespace shardvox {

/// The user's cache for all programs: XDG_CACHE_HOME, or ~/.cache.
fs::path user_cache();
/// Where Shardvox keeps what it can make again: SHARDVOX_CACHE, or else under user_cache().
fs::path cache_folder();
/// A folder in cache_folder() that only its owner may enter, for copies of the user's own data.
fs::path private_cache_folder(const std::string& name);

/// A file's size and time of change, or nothing if it is absent.
std::string file_stamp(const fs::path& path);

/// Where make_once() keeps that file.
fs::path path_in_cache(const fs::path& cache, std::string_view identity);

/// The file in `cache` that stands for `identity`. If there is none yet, `make` writes it to the
/// path that it is given.
fs::path make_once(const fs::path& cache, std::string_view identity,
                   const std::function<void(const fs::path&)>& make);

}  // namespace shardvox
