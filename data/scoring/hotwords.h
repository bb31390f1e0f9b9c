#pragma once

#include "data/scoring/scored.h"

namespace shardvox::data {

/// The entries of a list that is joined by commas or line ends.
std::vector<std::string> split_hotwords(std::string_view list);

/// Recall, false alarms, and the error rates on and off the list, which for each row is its
/// utterance's own and `shared_list`. Rows with neither are left out, and it is null if all are.
/// Case and punctuation never count here.
Json score_hotwords(std::span<const Scored> rows, std::string_view shared_list,
                    const Cleanup& normalize);

}  // namespace shardvox::data
