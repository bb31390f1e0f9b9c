// Recordings that have no transcripts, such as noise.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// Without the dot, in lower case.
bool is_audio_suffix(std::string_view suffix);
bool has_audio_name(const fs::path& path);

/// A folder, and all the folders below it that are not hidden.
std::vector<fs::path> folders_in(const fs::path& folder);
/// The audio files in those, in order of their paths.
std::vector<fs::path> audio_files_in(const fs::path& folder);

/// An utterance for each file.
ChunkReader read_audio_list(std::vector<fs::path> files);

}  // namespace shardvox::data
