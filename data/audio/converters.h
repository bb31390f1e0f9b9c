// Audio that another program makes. Each result is made once, and kept in the cache.
#pragma once

#include <optional>

#include "data/audio/byte_range.h"

namespace shardvox::data {

fs::path run_command(const AudioReader& reader, const std::string& command);

/// A format that needs ffmpeg.
struct Container {
  std::size_t magic_offset;
  std::string_view magic;
  const char* name;
  const char* demuxer;          ///< named, so that ffmpeg never takes a file for a list of others
  bool states_duration = true;  ///< or else ffprobe only guesses it from the bit rate
};

inline constexpr Container kVaryingMp3{0, "",
                                       "an MP3 of varying bit rate with no header for its length",
                                       "mp3", /*states_duration=*/false};

/// The container that a file's first bytes tell. Null if they tell none.
const Container* find_container(ByteRange& bytes);

/// A FLAC copy of the source's `bytes`, which are in `path`. Throws InputError naming the format if
/// ffmpeg is not installed, and keeps no copy if the source asks for more than kMaxAudioSeconds.
fs::path convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                             const AudioSource& source, const Container& container,
                             ByteRange& bytes);

}  // namespace shardvox::data
