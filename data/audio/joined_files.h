// Recorders and speech services join files byte after byte, and libsndfile reads only the first.
#pragma once

#include "data/audio/byte_range.h"

namespace shardvox::data {

/// Whether another stream starts after the first page of an Ogg file.
bool is_chained_ogg(ByteRange& bytes);

struct ByteSpan {
  int64_t start;
  int64_t end;
};

/// The frames of each MP3 file, without its tags. Empty unless more frames follow those that the
/// first Xing header counts.
std::vector<ByteSpan> parts_of_joined_mp3(ByteRange& bytes);

/// Whether another WAV file follows the first.
bool is_joined_wav(ByteRange& bytes);

}  // namespace shardvox::data
