#pragma once

#include "engine/zero/partition.h"
#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// The first batch that rank 0 decodes of a set, which has the longest utterances.
std::vector<Example> first_decoded(const data::Corpus& corpus, const SpeechLlm& llm,
                                   const DecodeConfig& decode, int ranks);

/// The most that caches, activations and audio take on the device while any of those is decoded.
int64_t measure_decoding_peak(const std::vector<std::vector<Example>>& batches,
                              const SpeechLlm& llm, const DecodeConfig& decode,
                              const zero::Partition& partition);

}  // namespace shardvox::asr
