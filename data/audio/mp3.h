#pragma once

#include "data/audio/byte_range.h"

namespace shardvox::data {

/// Whether an MP3's bit rate varies, with no header to give its length. libsndfile then guesses the
/// length from the first frame, and reads no further. It leaves the position of `bytes` as it was.
bool mp3_length_is_unknown(ByteRange& bytes);

/// The bytes of an MP3 file of mono audio at kSampleRate.
std::string encode_mp3(std::span<const float> samples);

}  // namespace shardvox::data
