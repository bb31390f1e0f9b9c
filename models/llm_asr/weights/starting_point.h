#pragma once

#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {

/// Whether one of the adapters to start from has or trains its own embedding or output layer, where
/// the model has one table for both. PEFT then keeps the two apart.
bool needs_untied_head(const SpeechLlm& llm, const lora::Config& adapters);

/// The weights that model.quantize applies to.
std::vector<nn::Parameter*> quantisable_weights(nn::Model& model);

/// A MODEL that has been opened.
struct SavedModel {
  Description description;
  Weights weights;
  fs::path folder;                         ///< that holds the description
  std::vector<fs::path> changed_adapters;  ///< of an export, which replace the MODEL's own
};

/// Adds the adapters, lays each source of weights over the base, and freezes. Later sources win:
/// `saved`, then `model.init`, then `lora.init_from`, except that the last yields to a file that
/// has trained adapters. Trained adapters keep their updates under any `lora.alpha`. Throws
/// InputError if the base is not that of `saved`, if a tensor matches no parameter, or if a
/// parameter that should be loaded would start at random.
void set_starting_point(SpeechLlm& llm, const std::optional<SavedModel>& saved,
                        const StartConfig& config, const lora::Config& adapters);

}  // namespace shardvox::asr
