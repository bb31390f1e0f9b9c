#pragma once

#include "engine/zero/partition.h"
#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

inline constexpr int64_t kLargestGpuBatch = 256;

/// A token takes the host as long for one row as for many, so a GPU wants the largest batch that
/// `fits`. It is at least 1.
int64_t largest_gpu_batch(const std::function<bool(int64_t)>& fits);

/// The largest batch that one of `ranks` could have of `utterances`: their longest pieces.
std::vector<Example> longest_examples(std::vector<data::Utterance> utterances, const SpeechLlm& llm,
                                      const DecodeConfig& decode, int ranks,
                                      const std::string& shared_hotwords = "");

/// The most that caches, activations and audio take on the device while any batch is decoded.
int64_t measure_decoding_peak(const std::vector<std::vector<Example>>& batches,
                              const SpeechLlm& llm, const DecodeConfig& decode,
                              const zero::Partition& partition);

}  // namespace shardvox::asr
