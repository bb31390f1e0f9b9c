#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// The config with its names as a table's are compared: in lower case, and with underscores for
/// spaces.
ColumnConfig with_column_names(ColumnConfig roles);

/// CSV or TSV with a header, which may lie below a few lines of title. Throws InputError if no
/// line is a header.
ChunkReader read_table(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config);

}  // namespace shardvox::data
