#pragma once

#include "data/scoring/scored.h"

namespace shardvox::data {

/// The entries of a list that is joined by commas or line ends.
std::vector<std::string> split_hotwords(std::string_view list);

/// Recall, false alarms, and the error rates on and off the list, of those rows whose utterances
/// have hotwords. Null if none has. Case and punctuation never count here.
Json score_hotwords(std::span<const Scored> rows, const Cleanup& normalize);

}  // namespace shardvox::data
