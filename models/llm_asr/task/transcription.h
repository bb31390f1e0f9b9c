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
  double confidence = 0;
  double label_loss = 0;  ///< per token of the utterance's own text, if that was asked for
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Segment, start, end, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hypothesis, text, language, pieces, cut, problem, confidence,
                                   label_loss)

/// Decodes on all ranks, which share out the work.
struct Transcriber {
  const SpeechLlm& llm;
  DecodeConfig config;
  data::AudioReader reader;
  bool skips;  ///< whether bad audio is a hypothesis's problem, or else an InputError
  /// Also gives each label's loss. An utterance is then one piece, so it must fit the model.
  bool scores_labels = false;

  /// Every utterance's transcript, in order, on every rank. All ranks must call.
  std::vector<Hypothesis> operator()(const std::vector<data::Utterance>& utterances,
                                     zero::Engine& engine, comm::Runtime& runtime) const;
};

}  // namespace shardvox::asr
