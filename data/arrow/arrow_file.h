// Parquet and Arrow files. These throw InputError, also in a build that has no Arrow.
#pragma once

#include "data/arrow/plugin.h"
#include "engine/base/files/file.h"

namespace shardvox::data {

/// Whether a file's content is Parquet or Arrow. Telling that needs no Arrow library.
bool is_arrow_or_parquet(const fs::path& path);
bool is_parquet(const fs::path& path);

/// row_group_sizes() and read_row_group() call the ArrowPlugin. One row group is read at a time,
/// since decoding takes several times its size.
std::vector<int64_t> row_group_sizes(const fs::path& path);
std::unique_ptr<const RowGroup> read_row_group(const fs::path& path, int64_t group,
                                               const std::string& column);

}  // namespace shardvox::data
