#pragma once

#include "data/index/index.h"

namespace shardvox::data {

/// Writes an index's files in `folder`, on several threads, going on from `state`. It saves the
/// state now and then, and counts as progress however long it takes.
void build_index(const fs::path& manifest, const IndexConfig& config, const fs::path& folder,
                 IndexState& state);

}  // namespace shardvox::data
