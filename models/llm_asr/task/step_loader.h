#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/task/run_config.h"

namespace shardvox::asr {

/// A step as planned, and what this rank then could not read.
struct LoadedStep {
  train::Step step;
  Json failures = Json::array();  ///< each with its "place", "problem", "labels" and "seconds"
};

/// Splits a step's examples over the ranks and rounds, and reads and packs this rank's. Const
/// methods suit any thread.
class StepLoader {
 public:
  /// The arguments must outlive it.
  StepLoader(const RunConfig& config, const SpeechLlm& llm, const comm::Runtime& runtime)
      : config_(config),
        llm_(llm),
        runtime_(runtime),
        reader_(config.data.read.index.audio_reader()) {}

  /// Every rank must be given the same examples.
  LoadedStep load(std::vector<Example> examples) const;
  const data::AudioReader& reader() const { return reader_; }

 private:
  /// These throw InputError if the audio cannot be used.
  void read_audio(Example& example) const;
  void read_clips(Example& example) const;

  const RunConfig& config_;
  const SpeechLlm& llm_;
  const comm::Runtime& runtime_;
  data::AudioReader reader_;
};

}  // namespace shardvox::asr
