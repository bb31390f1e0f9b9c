// The CRC-32 of a zip's members, for those that are read in place. libarchive checks it only as it
// extracts a member, and does not tell it.
#pragma once

#include <map>

#include "engine/base/files/pooled_file.h"

namespace shardvox {

/// Each member's CRC by its name, from the central directory. Throws InputError if that is damaged.
std::map<std::string, std::uint32_t> read_zip_checksums(const PooledFile& zip);

std::uint32_t crc32_of(const PooledFile& file, int64_t offset, int64_t bytes);

}  // namespace shardvox
