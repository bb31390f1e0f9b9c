#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// Whether a file is named as a list of keys and recordings is: wav.scp, or FunASR's train_wav.scp.
bool is_recording_list(const fs::path& file);

/// Reads a list of recordings with its transcripts, and with any `segments`, `utt2dur` and
/// `utt2spk` of a wav.scp.
ChunkReader read_kaldi(const fs::path& recordings, const ManifestConfig& config);

/// All the files that read_kaldi() may read for these `columns`.
std::vector<fs::path> kaldi_files(const fs::path& recordings,
                                  const std::vector<std::string>& columns);

}  // namespace shardvox::data
