#pragma once

#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {

struct TimedTranscript {
  std::vector<Segment> segments;
  std::string language;
  bool cut = false;  ///< some window did not end by itself
  Likelihood likelihood;
};

/// Decodes recordings of any length a window at a time, each window from where the last one's
/// timestamps ended. The model must write timestamps, and every parameter must be gathered.
std::vector<TimedTranscript> decode_by_timestamps(const SpeechLlm& llm,
                                                  std::vector<Example> recordings,
                                                  const DecodeConfig& config, at::Device device,
                                                  Activity& activity);

}  // namespace shardvox::asr
