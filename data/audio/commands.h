// What a manifest's shell command shows of its audio without being run.
#pragma once

#include <vector>

#include "data/audio/audio_file.h"
#include "engine/base/files/file.h"

namespace shardvox::data {

/// The files that a command names, other than programs and what it writes. Relative ones start at
/// `folder`.
std::vector<fs::path> files_in_command(const std::string& command, const fs::path& folder);
/// The sizes and times of the files that a command names.
std::string stamps_in_command(const std::string& command, const fs::path& folder);

/// The factor of sox's `speed` or `tempo`; 1 if it has none.
double speed_in_command(const std::string& command);
/// The words with which sox or ffmpeg is told to cut the recording; empty for none.
std::string cut_in_command(const std::string& command);

/// The file with what a shell command prints. It is made once, and kept in the cache.
fs::path run_command(const AudioReader& reader, const std::string& command);

}  // namespace shardvox::data
