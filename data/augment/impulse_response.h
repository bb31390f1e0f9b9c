#pragma once

#include "data/audio/audio_file.h"

namespace shardvox::data {

/// At most the first 10 s of a room's impulse response, which has `samples` in all. Throws
/// InputError if it is longer and has not died away by then.
std::vector<float> read_impulse_response(const AudioReader& reader, const AudioSource& source,
                                         int64_t samples);

}  // namespace shardvox::data
