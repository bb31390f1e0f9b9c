#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// The mean loss per token of each example's answer. `audio` is SpeechLlm::encode() of `batch`,
/// which has the same utterances, and gets these examples' text. Every parameter must be gathered.
std::vector<double> label_losses(const SpeechLlm& llm, const std::vector<Example>& examples,
                                 SpeechBatch& batch, const nn::Activations& audio,
                                 Activity& activity);

}  // namespace shardvox::asr
