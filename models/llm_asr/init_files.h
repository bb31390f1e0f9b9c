// model.init and model.initializer.
#pragma once

#include "hub/deepspeed_checkpoint.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// A name in one of the base's layouts as ours; any other name as it is.
std::string own_name(const SpeechLlm& llm, const std::string& stored);

/// The file's tensors by their names in the model, less those that it excludes. It logs both.
Weights read_init_file(const SpeechLlm& llm, const InitFile& file, Activity& activity);

/// From the one that asks for its optimizer's state, if any does: the moments of exactly the
/// parameters that train.
std::optional<hub::AdamState> read_init_optimizer(const SpeechLlm& llm,
                                                  const std::vector<InitFile>& files,
                                                  Activity& activity);

/// Gives the matrices that nothing has loaded another random start, and their biases zeros.
void apply_initializer(nn::Model& model, const std::string& kind);

}  // namespace shardvox::asr
