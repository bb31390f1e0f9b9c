// What each trainer's keys mean. A function throws InputError for a model that cannot be built.
#pragma once

#include "workflows/recipes/import/recipe.h"

namespace shardvox::asr {

void translate_funasr(Recipe& recipe);
/// The part of a FunASR recipe that picks the model, its prompt and what trains.
void translate_funasr_model(Recipe& recipe);

/// For WeNet, and for OSUM, which is built on it. A flag is a key with its dashes.
void translate_wenet(Recipe& recipe);

/// The keys `optim` and `scheduler` with their tables, which the trainers share.
void translate_optimizer(Recipe& recipe);
void translate_scheduler(Recipe& recipe);

/// A per-GPU batch, in utterances or else in frames, as that of a whole step.
void set_global_batch(Recipe& recipe, int64_t size, bool counts_frames, int64_t accumulation);

struct WhisperShape {
  int64_t width;
  int64_t bins;
  int64_t decoder_layers;
  bool multilingual = true;
};

/// The hub's name for the released Whisper of that shape. Empty if there is none.
std::string released_whisper(const WhisperShape& shape);

}  // namespace shardvox::asr
