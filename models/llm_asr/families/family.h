// A family is what a kind of speech LLM does not share with the others. docs/models.md has the
// steps to add one.
#pragma once

#include "models/llm_asr/config.h"
#include "models/llm_asr/encoders/encoder.h"
#include "models/llm_asr/families/naming.h"
#include "hub/repository.h"
#include "models/llm_asr/prompt.h"

namespace shardvox::asr {

/// The files of a pretrained model.
struct Base {
  std::string key;  ///< the setting that named it
  hub::Repository files;
  Weights stored;  ///< by their names in the files
  Naming naming;
  std::string config_file = "config.json";
  std::string text_folder;  ///< of the decoder's config and tokenizer: empty, or ending in "/"
  std::string weight_file = "model.safetensors";

  /// Its configs, tokenizer and processor, by their names in its folder.
  std::map<std::string, fs::path> side_files() const;
};

struct Family {
  std::vector<Base> bases;  ///< the last has the decoder
  JsonObject decoder;       ///< its config
  /// Takes the model and the decoder's width.
  std::function<std::unique_ptr<AudioTower>(nn::Model&, int64_t)> add_tower;
  PromptStyle prompt;  ///< with no stop token for the decoder's own
  std::vector<std::string> scopes{"decoder", "encoder", "projector"};  ///< that take adapters
  std::optional<Naming> peft_naming;    ///< if adapters cannot go by the base's
  std::optional<Naming> funasr_naming;  ///< if FunASR has this model
  bool funasr_front_end = false;
  bool overflows_fp16 = false;
};

/// Reads configs and tensor headers. Throws InputError for a model that no family knows.
Family open_family(const Architecture& architecture, Activity& activity);

// For the families.
Family open_composed(const Architecture& architecture, Activity& activity);
Family open_qwen3_asr(const hub::Repository& files, const Architecture& architecture);
Family open_fun_asr_nano(const hub::Repository& files, const Architecture& architecture);

/// transformers' names for a model of an audio tower, a projector and a language model.
Naming transformers_naming();
/// The feature extractor's settings, which may be none.
JsonObject read_front_end(const hub::Repository& files);
/// The text_config in `config`, with what it takes from there.
JsonObject read_text_config(const JsonObject& config);

}  // namespace shardvox::asr
