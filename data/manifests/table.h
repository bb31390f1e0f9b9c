#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// CSV or TSV with a header, which may lie below a few lines of title. Throws InputError if no
/// line is a header.
ChunkReader read_table(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config);

}  // namespace shardvox::data
