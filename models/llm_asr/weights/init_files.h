// model.init and model.initializer.
#pragma once

#include "formats/pytorch/deepspeed_checkpoint.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// A name in one of the base's layouts as ours; any other name as it is.
std::string own_name(const SpeechLlm& llm, const std::string& stored);

/// Tensors to lay over the base, by their names in the model.
struct StartingWeights {
  std::string name;  ///< for messages
  Weights weights;
  lora::Specs adapters;  ///< what its factors were trained as; empty if nothing records that
  bool has_optimizer = false;
};

/// Whether the model descends from these very tensors, so that loading them would undo training.
bool has_started_from(const SpeechLlm& llm, const Weights& weights);

/// Each file's tensors, less those that it excludes. It logs both, and leaves out a file that the
/// model has started from. Throws InputError for an entry of `excludes` that names nothing.
std::vector<StartingWeights> read_init_files(const SpeechLlm& llm,
                                             const std::vector<InitFile>& files);

/// The moments of exactly the parameters that train, from the file that asks for its optimizer's
/// state, if any does.
std::optional<formats::AdamState> read_init_optimizer(const SpeechLlm& llm,
                                                      const std::vector<InitFile>& files);

/// Gives the matrices that nothing has loaded another random start, and their biases zeros.
void apply_initializer(nn::Model& model, const std::string& kind);

}  // namespace shardvox::asr
