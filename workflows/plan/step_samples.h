#pragma once

#include "workflows/train/open_run.h"

namespace shardvox::asr {

/// One team's share of a step.
struct TeamStep {
  int ranks = 1;
  std::vector<Example> examples;
  std::vector<data::Load> loads;  ///< of each example
};

/// The few steps of a run that stand for all of them.
struct StepSamples {
  StepSamples(const OpenRun& run, int ranks);

  /// The steps with the most audio, the heaviest first, and that with the longest utterance. Each
  /// is in the largest form that augmentation can give it.
  std::vector<TeamStep> heaviest;
  std::vector<TeamStep> heaviest_validated;  ///< chosen in the same way from the validation sets
  std::vector<TeamStep> typical;
  int64_t steps = 0;  ///< of the whole run
};

}  // namespace shardvox::asr
