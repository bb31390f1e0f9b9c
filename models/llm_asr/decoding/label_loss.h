#pragma once

#include "models/llm_asr/decoding/recording.h"
#include "models/llm_asr/decoding/running_batch.h"

namespace shardvox::asr {

/// Gives each example's hypothesis the mean loss per token of the example's own text, or else the
/// problem with that text. `batch` and `audio` are those that RunningBatch::join() took.
void add_label_losses(const SpeechLlm& llm, std::vector<Example> examples, SpeechBatch& batch,
                      const nn::Activations& audio, const Forward& forward,
                      const std::vector<Hypothesis*>& hypotheses);

}  // namespace shardvox::asr
