#pragma once

#include "models/llm_asr/data/config.h"
#include "models/llm_asr/data/manifest.h"

namespace shardvox::asr {

/// Places in a Corpus.
using Indices = std::vector<int64_t>;

/// The global batches of one epoch, which hold every utterance once. They follow from the seed and
/// the durations alone, so no rank count changes them.
std::vector<Indices> sample_epoch(const Corpus& corpus, const DataConfig& config,
                                  std::uint64_t seed, int64_t epoch);

}  // namespace shardvox::asr
