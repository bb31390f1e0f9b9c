#pragma once

#include "data/batches/team.h"
#include "engine/train/task.h"
#include "models/llm_asr/speech_llm.h"
#include "workflows/setup/data_sets.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// A team's share of a step as planned, and what this rank then could not read.
struct LoadedStep {
  train::Step step;
  int64_t samples = 0;
  Json failures = Json::array();  ///< each with its "place", "problem", "labels" and "seconds"
};

/// Splits a team's examples over its ranks and rounds, and reads and packs this rank's. Const
/// methods suit any thread.
class StepLoader {
 public:
  /// Opens the noise and the rooms, so all ranks must call. The arguments must outlive it.
  StepLoader(const RunConfig& config, const SpeechLlm& llm, const comm::Runtime& runtime)
      : config_(config),
        llm_(llm),
        runtime_(runtime),
        team_(runtime.job.rank(), runtime.job.size()),
        reader_(config.data.read.index.audio_reader()),
        acoustics_(open_acoustics(config.augmentation, config.data.read, runtime.job)) {}

  const data::Team& team() const { return team_; }
  /// Every rank of the team must be given the same examples.
  LoadedStep load(std::vector<Example> examples) const;
  /// Makes a team's step that of all ranks: their labels and work, and equally many rounds. All
  /// ranks must call, on the main thread.
  void join_teams(LoadedStep& loaded) const;
  /// Throws InputError if the audio cannot be read, or is wrong.
  std::vector<float> read_samples(data::Utterance& utterance) const;
  const data::AudioReader& reader() const { return reader_; }

 private:
  double speed_of(const Example& example) const {
    return example.random_key ? config_.augmentation.speed(*example.random_key) : 1;
  }

  // The read_ methods throw InputError if the audio cannot be used.
  void read_audio(Example& example) const;
  void read_utterance(Example& example) const;
  void read_clips(Example& example) const;
  void augment(Example& example) const;

  const RunConfig& config_;
  const SpeechLlm& llm_;
  const comm::Runtime& runtime_;
  data::Team team_;
  data::AudioReader reader_;
  data::Acoustics acoustics_;
};

}  // namespace shardvox::asr
