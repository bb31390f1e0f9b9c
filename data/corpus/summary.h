#pragma once

#include "data/corpus/corpus.h"

namespace shardvox::data {

/// The utterances that last longer than `above_seconds`, and no longer than the next bin's.
struct DurationBin {
  int above_seconds = 0;
  int64_t utterances = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DurationBin, above_seconds, utterances)

/// The index of a duration's bin.
std::size_t duration_bin(double seconds);
/// A bin's name, such as "2 to 5 s".
std::string duration_bin_name(std::size_t bin);

std::vector<DurationBin> duration_histogram(const Corpus& corpus);

/// A corpus's size, durations, sample rates and problems.
Json summarise(const Corpus& corpus);

}  // namespace shardvox::data
