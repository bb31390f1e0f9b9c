#pragma once

#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {

/// What a row of logits goes on from.
struct Prefix {
  const Turn* turn;
  const formats::TokenIds* tokens;
};

/// The `count` likeliest tokens that `rules` allow for each row, the likeliest first. On a GPU
/// decoding waits only here.
std::vector<Candidates> best_candidates(const at::Tensor& logits, int64_t count,
                                        const TokenRules& rules,
                                        const std::vector<Prefix>& prefixes);

}  // namespace shardvox::asr
