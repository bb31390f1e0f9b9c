// WeNet's shards: tars in which each key has a .txt and an audio member.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// By its content. It may be compressed.
bool is_tar(const fs::path& path);

/// The audio stays where it is, to be read by offset. A compressed tar is first unpacked, as one
/// plain tar, into `cache`.
std::vector<Utterance> read_shard(const fs::path& path, const fs::path& cache);

}  // namespace shardvox::data
