// A folder of results that appears whole or not at all.
#pragma once

#include "engine/base/file.h"

namespace shardvox {

/// Whether `path` is absent, or a folder with nothing in it but what a killed fill_folder() left.
bool is_free_folder(const fs::path& path);

/// Has `fill` write into a hidden folder, and then moves the result to `to`, which must be free. A
/// folder that is there stays the same folder, since it may be a mount point or have links to it. A
/// failure leaves nothing, and the next call removes what a kill left.
void fill_folder(const fs::path& to, const std::function<void(const fs::path&)>& fill);

}  // namespace shardvox
