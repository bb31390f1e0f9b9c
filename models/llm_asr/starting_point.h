#pragma once

#include "models/llm_asr/saved_model.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// A MODEL that has been opened.
struct SavedModel {
  Description description;
  Weights weights;
};

/// Adds the adapters, lays each source of weights over the base, and freezes. Later sources win:
/// `saved`, then `model.init`, then `lora.init_from`. Throws InputError if a tensor matches no
/// parameter, or if a parameter that should be loaded would start at random.
void set_starting_point(SpeechLlm& llm, const std::optional<SavedModel>& saved,
                        const StartConfig& config, const lora::Config& adapters,
                        Activity& activity);

}  // namespace shardvox::asr
