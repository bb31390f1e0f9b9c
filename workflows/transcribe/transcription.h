#pragma once

#include "engine/zero/engine.h"
#include "models/llm_asr/decoding/recording.h"

namespace shardvox::asr {

/// Takes the hypothesis for the utterance at this index.
using HypothesisSink = std::function<void(std::size_t, Hypothesis)>;

/// Decodes on all ranks, which share out the work. All ranks must make the same calls.
struct Transcriber {
  const SpeechLlm& llm;
  DecodeConfig config;
  data::AudioReader reader;
  bool skips;  ///< whether bad audio is a hypothesis's problem, or else an InputError
  /// Also gives each label's loss. An utterance is then one piece, so it must fit the model.
  bool scores_labels = false;
  bool gathers_once = false;  ///< as zero::Inference takes it
  bool heeds_stop = false;    ///< whether a signal to stop makes it throw train::Interrupted
  /// Whether what a model writes from NaN counts as its transcript, or else as a problem.
  bool takes_non_finite = false;
  int64_t readers = kReadersOnCpu;  ///< threads, each of which reads a group of utterances ahead
  std::string hotwords;             ///< for every utterance, after any of its own

  static constexpr int64_t kReadersOnCpu = 2;

  /// Every utterance's transcript, in order, on every rank.
  std::vector<Hypothesis> operator()(const std::vector<data::Utterance>& utterances,
                                     zero::Engine& engine, comm::Runtime& runtime) const;

  /// Starts the utterances in order, and gives each transcript to `sink` on every rank soon after
  /// it ends.
  void stream(const std::vector<data::Utterance>& utterances, zero::Engine& engine,
              comm::Runtime& runtime, const HypothesisSink& sink) const;
};

}  // namespace shardvox::asr
