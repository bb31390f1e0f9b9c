// Recorders and speech services join files byte after byte, and libsndfile reads only the first.
#pragma once

#include "data/audio/byte_range.h"

namespace shardvox::data {

/// Whether another stream starts after the first page of an Ogg file.
bool is_chained_ogg(ByteRange& bytes);

/// Whether an MP3 goes on well past the bytes that its Xing header counts.
bool outlasts_xing_header(ByteRange& bytes);

/// Whether another WAV file follows the first.
bool is_joined_wav(ByteRange& bytes);

}  // namespace shardvox::data
