#pragma once

#include <span>
#include <vector>

#include "data/audio/audio_file.h"

namespace shardvox::data {

/// Where each piece of some audio ends, so that none is longer than `most` samples. Each cut is at
/// the quietest fifth of a second in the second half of its piece.
std::vector<int64_t> cut_at_pauses(std::span<const float> samples, int64_t most);

}  // namespace shardvox::data
