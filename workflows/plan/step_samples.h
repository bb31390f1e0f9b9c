#pragma once

#include "workflows/setup/data_sets.h"
#include "workflows/train/example_maker.h"

namespace shardvox::asr {

/// One team's share of a step.
struct TeamStep {
  int ranks = 1;
  std::vector<Example> examples;
  std::vector<data::Load> loads;  ///< of each
};

/// The few steps of a run that stand for all of them.
struct StepSamples {
  StepSamples(const RunConfig& config, const SpeechLlm& llm, const ExampleMaker& maker,
              const data::Corpus& corpus, const std::vector<DataSet>& valid, int ranks);

  /// Those with the most audio, the heaviest first, and that with the longest utterance. Each is in
  /// the largest form that augmentation can give it.
  std::vector<TeamStep> heaviest;
  std::vector<TeamStep> heaviest_validated;  ///< likewise
  std::vector<TeamStep> typical;
  int64_t steps = 0;  ///< of the whole run
};

}  // namespace shardvox::asr
