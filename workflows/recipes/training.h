// What `init` chooses to train, how fast, and for how long.
#pragma once

#include "data/corpus/corpus.h"
#include "models/llm_asr/speech_llm.h"
#include "workflows/recipes/config_builder.h"
#include "workflows/setup/hardware.h"

namespace shardvox::asr {

/// What the model has to learn, beside the speakers and the subject.
struct Novelty {
  bool language = false;
  bool projector = false;
};

/// The fewest epochs that have this many steps, with the batch that has been chosen.
int64_t epochs_for_steps(int64_t steps, ConfigBuilder& builder, const data::Corpus& corpus);

/// Chooses the weights or adapters, their rates, the batch, the schedule and the epochs.
void choose_training(ConfigBuilder& builder, const SpeechLlm& llm, const data::Corpus& corpus,
                     const Hardware& hardware, Novelty novelty);

}  // namespace shardvox::asr
