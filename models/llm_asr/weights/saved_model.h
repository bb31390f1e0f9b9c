// A MODEL folder. docs/checkpoints.md states the format.
#pragma once

#include "engine/base/weights.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

inline constexpr const char* kExportFolder = "shardvox";
inline constexpr const char* kSpeechFile = "speech.bin";

/// model.json: how to build the model that some stored weights belong to.
struct Description {
  Json settings;  ///< the keys of Architecture
  lora::Specs adapters;
  std::map<std::string, std::string> bases;  ///< SpeechLlm::bases()
  /// For the model card, if known: the data's size in `utterances` and `seconds`, and `settings`;
  /// the same of `earlier` phases; the `changes` on the way; and the validation sets that are
  /// `overlapping` with the training data.
  /// An export adds the `bases` that it was made from, the `scores` and any `blend`.
  Json history = Json::object();
  std::set<std::string> starting_files;  ///< SpeechLlm::starting_files()
  std::string speech;  ///< kSpeechFile, a data::SpeechRecord; empty if the model has none
  /// Those of kServingKeys. A run may add the one language of its data, and the type in which a GPU
  /// validated it.
  Json serving = Json::object();

  static Description of(const SpeechLlm& llm);
  /// The folder with the model.json of a MODEL, which in an export lies inside; empty for none.
  static fs::path find(const fs::path& folder);
  static Description read(const fs::path& folder);
  Json to_json() const;
};

/// Where a MODEL keeps the adapters of a top-level module.
std::string adapter_folder(const std::string& scope);

/// A base's name, with no hub and no revision.
std::string base_name(const Location& location);

/// A base's name for Hugging Face's libraries. One on ModelScope stays whole, since that name on
/// their own hub may be someone else's.
std::string name_for_loaders(const Location& location);

/// A base's name without the folders or the bucket that it lies in. A hub name stays whole.
std::string public_name(const Location& location);

/// The commit that a name on Hugging Face is pinned to.
std::optional<std::string> base_commit(const Location& location);

/// Writes model.json, the adapters' PEFT folders, and the other weights as model.safetensors.
void write_model(const fs::path& folder, const Description& description, Weights weights);

/// The weights that write_model() wrote, adapters included.
Weights read_model_weights(const fs::path& folder, const Description& description);

}  // namespace shardvox::asr
