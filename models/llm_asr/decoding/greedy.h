#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

struct DecodeConfig {
  int64_t batch_size = 16;
  double max_tokens_per_second = 25;

  void describe(Settings& settings) {
    settings.add("decode.batch_size", batch_size, "Utterances that a rank decodes at once.")
        .at_least(1);
    settings
        .add("decode.max_tokens_per_second", max_tokens_per_second,
             "A transcript is cut at this many tokens per second of audio, plus 8, so that a model "
             "that loops still ends.")
        .between(0, 1e4);
  }
};

struct Hypothesis {
  std::string text;
  bool cut = false;  ///< it reached the length bound, not the stop token
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hypothesis, text, cut)

/// Decodes one batch, which SpeechLlm::collate() made from `examples` with no answers. Every
/// parameter must be gathered.
std::vector<Hypothesis> decode_greedily(const SpeechLlm& llm, const std::vector<Example>& examples,
                                        SpeechBatch& batch, const DecodeConfig& config,
                                        Activity& activity);

}  // namespace shardvox::asr
