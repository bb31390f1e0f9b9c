// A folder of audio with its transcripts in text files: one beside each recording, LibriSpeech's
// list in each chapter, or AISHELL's one list for all.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// The files that may hold a folder's transcripts.
std::vector<fs::path> transcript_files_of(const fs::path& folder, const ManifestConfig& config);

/// Throws InputError if the folder has no transcripts, or holds several splits of a corpus.
ChunkReader read_text_folder(const fs::path& folder, const ManifestConfig& config);

}  // namespace shardvox::data
