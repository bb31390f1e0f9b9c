// Parquet and Arrow files. These throw InputError, also in a build that has no Arrow.
#pragma once

#include "data/arrow/plugin.h"
#include "engine/base/files/file.h"

namespace shardvox::data {

/// By its content. It needs no Arrow.
bool is_arrow_or_parquet(const fs::path& path);
bool is_parquet(const fs::path& path);

/// As ArrowPlugin's methods. One row group is read at a time, since decoding takes several times
/// its size.
std::vector<int64_t> row_group_sizes(const fs::path& path);
std::unique_ptr<const RowGroup> read_row_group(const fs::path& path, int64_t group,
                                               const std::string& column);

}  // namespace shardvox::data
