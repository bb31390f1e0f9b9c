// Tars of audio. In WeNet's and WebDataset's, each key also has a .txt or a .json. NeMo's have
// their transcripts in a manifest.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// Whether a file's content is a tar, which may be compressed.
bool is_tar(const fs::path& path);

/// Gives a chunk for each tar. The audio stays where it is, to be read by offset. A compressed tar
/// is first unpacked, as one plain tar, into `cache`.
ChunkReader read_shards(std::vector<fs::path> tars, const ManifestConfig& config,
                        const fs::path& cache);

/// Finds the audio of utterances with a shard_id in the tars beside `manifest`, unless it is a file
/// below one of `bases`.
ChunkReader in_nemo_tars(ChunkReader reader, const fs::path& manifest,
                         const std::vector<fs::path>& bases);

}  // namespace shardvox::data
