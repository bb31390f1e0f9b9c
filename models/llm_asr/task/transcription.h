#pragma once

#include "engine/zero/engine.h"
#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {

struct Hypothesis {
  std::string text;
  std::string language;
  std::vector<Segment> pieces;  ///< several if the audio was cut at pauses or by timestamps
  bool cut = false;             ///< some piece did not end by itself
  std::string problem;          ///< why there is no text
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Segment, start, end, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hypothesis, text, language, pieces, cut, problem)

/// Decodes on all ranks, which share out the work.
struct Transcriber {
  const SpeechLlm& llm;
  DecodeConfig config;
  data::AudioReader reader;
  bool skips;  ///< whether bad audio is a hypothesis's problem, or else an InputError

  /// Every utterance's transcript, in order, on every rank. All ranks must call.
  std::vector<Hypothesis> operator()(const std::vector<data::Utterance>& utterances,
                                     zero::Engine& engine, comm::Runtime& runtime) const;
};

}  // namespace shardvox::asr
