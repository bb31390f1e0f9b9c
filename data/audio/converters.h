// Audio that another program makes. Each result is made once, and kept in the cache.
#pragma once

#include <optional>

#include "data/audio/byte_range.h"

namespace shardvox::data {

fs::path run_command(const AudioReader& reader, const std::string& command);

/// A FLAC copy, if `bytes` are in a format that needs ffmpeg. Throws InputError naming the format
/// if ffmpeg is not installed.
std::optional<fs::path> convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                                            const AudioSource& source, ByteRange& bytes);

}  // namespace shardvox::data
