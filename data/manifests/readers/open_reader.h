// This folder has a reader for each format of manifest, and this file chooses among them.
// docs/data.md says how to add one.
#pragma once

#include "data/manifests/sources.h"

namespace shardvox::data {

/// The reader for a source's format. `cache` takes unpacked tars. Throws InputError if the source
/// cannot be read at all.
ChunkReader open_reader(const Source& source, const ManifestConfig& config, const fs::path& cache);

}  // namespace shardvox::data
