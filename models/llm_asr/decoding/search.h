#pragma once

#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// Of the tokens that a model chose, the stop token included.
struct Likelihood {
  double log_probability = 0;
  int64_t tokens = 0;

  void add(const Likelihood& more) {
    log_probability += more.log_probability;
    tokens += more.tokens;
  }
  /// The geometric mean of their probabilities.
  double confidence() const {
    return std::exp(log_probability / static_cast<double>(std::max<int64_t>(1, tokens)));
  }
};

struct Decoded {
  hub::TokenIds tokens;
  bool cut = false;  ///< it reached the length bound or a loop, not the stop token
  Likelihood likelihood;
};

/// Beam search over one batch, which SpeechLlm::collate() made from `examples` with no answers, and
/// whose SpeechLlm::encode() is `audio`. An utterance is done once as many sequences have ended as
/// there are beams. Every parameter must be gathered.
std::vector<Decoded> search(const SpeechLlm& llm, const std::vector<Example>& examples,
                            SpeechBatch& batch, const nn::Activations& audio,
                            const DecodeConfig& config, Activity& activity);

}  // namespace shardvox::asr
