#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// `wav.scp` and `text`, with `segments` and `utt2dur` if they are there.
ChunkReader read_kaldi(const fs::path& folder);

}  // namespace shardvox::data
