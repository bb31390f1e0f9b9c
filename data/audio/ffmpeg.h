// Audio that libsndfile cannot read. ffmpeg finds the format itself.
#pragma once

#include "data/audio/byte_range.h"

namespace shardvox::data {

/// Whether ffprobe is sure that the file has an audio track. False if it is not installed.
bool has_audio_track(const fs::path& file);

struct ConvertedAudio {
  fs::path flac;
  bool is_salvaged = false;  ///< the original is damaged, and this is what could be read
};

/// The default track of the source's `bytes`, which are in `path`, on the file's own timeline: a
/// late start and any gaps are silence. It is made once, and kept in the cache. Throws InputError
/// if ffmpeg is not installed, if the audio is damaged and `reader` does not salvage, or if the
/// source asks for more than kMaxAudioSeconds.
ConvertedAudio convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                                   const AudioSource& source, ByteRange& bytes);

}  // namespace shardvox::data
