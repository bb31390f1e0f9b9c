// Hugging Face's data sets: Parquet and Arrow files, with the audio in their rows or beside them.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// Reads Parquet or Arrow files, with a chunk for each row group.
ChunkReader read_row_groups(std::vector<fs::path> files, const ManifestConfig& config);

}  // namespace shardvox::data
