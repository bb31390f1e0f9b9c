// A MODEL folder. docs/checkpoints.md states the format.
#pragma once

#include "engine/base/weights.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// model.json: how to build the model that some stored weights belong to.
struct Description {
  Json settings;  ///< the keys of Architecture
  lora::Specs adapters;
  std::map<std::string, std::string> bases;  ///< SpeechLlm::bases()

  static Description of(const SpeechLlm& llm);
  static Description read(const fs::path& folder);
  Json to_json() const;
};

/// Writes model.json, the adapters' PEFT folders, and the other weights as model.safetensors.
void write_model(const fs::path& folder, const Description& description, Weights weights,
                 const std::function<void()>& tick);

/// The weights that write_model() wrote, adapters included.
Weights read_model_weights(const fs::path& folder, const Description& description);

}  // namespace shardvox::asr
