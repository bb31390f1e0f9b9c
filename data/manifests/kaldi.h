#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// `wav.scp` and `text`, with `segments` and `utt2dur` if they are there.
ChunkReader read_kaldi(const fs::path& folder, const ManifestConfig& config);

/// The utt2* or spk2* file of a column, which is named with or without that start. Empty for none.
fs::path kaldi_column_file(const fs::path& folder, const std::string& column);

}  // namespace shardvox::data
