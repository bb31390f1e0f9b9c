#pragma once

#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

struct Decoded {
  hub::TokenIds tokens;
  bool cut = false;  ///< it reached the length bound or a loop, not the stop token
};

/// Beam search over one batch, which SpeechLlm::collate() made from `examples` with no answers. An
/// utterance is done once as many sequences have ended as there are beams. Every parameter must be
/// gathered.
std::vector<Decoded> search(const SpeechLlm& llm, const std::vector<Example>& examples,
                            SpeechBatch& batch, const DecodeConfig& config, Activity& activity);

}  // namespace shardvox::asr
