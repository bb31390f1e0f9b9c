// A family is what a kind of speech LLM does not share with the others: it reads a config, names
// its tensors, picks an encoder, a projector and a decoder, and states its prompt. docs/models.md
// has the steps to add one.
#pragma once

#include "hub/repository.h"
#include "models/llm_asr/config.h"
#include "models/llm_asr/decoders/decoder.h"
#include "models/llm_asr/families/naming.h"
#include "models/llm_asr/projectors/projector.h"
#include "models/llm_asr/prompts/prompt.h"

namespace shardvox::asr {

class SpeechLlm;

/// How one library stores a model's tensors.
struct StoredFormat {
  enum class Format : std::uint8_t { safetensors, torch };

  std::string library = "transformers";  ///< what `export` asks for it by
  Naming naming;
  std::string weight_file = "model.safetensors";
  Format format = Format::safetensors;
  bool repeats_tied_table = false;  ///< it always stores a tied table under both its names

  /// If PEFT cannot load this layout: the names that adapters get instead, and a word to the user.
  std::optional<Naming> peft_naming;
  std::string peft_note;
  /// For a user who converts to this layout, if that library would compute something else.
  std::string conversion_warning;
};

/// The files of a pretrained model.
struct Base {
  std::string key;                   ///< the setting that named it
  Location Architecture::* setting;  ///< and that setting's field
  std::string scope;                 ///< the top-level module that it holds; empty for all of them
  hub::Repository files;
  Weights stored;  ///< by their names in the files
  StoredFormat layout;
  std::string config_file = "config.json";
  std::string text_folder;  ///< of the decoder's config and tokenizer: empty, or ending in "/"

  /// Its configs, tokenizer and processor, by their names in its folder.
  std::map<std::string, fs::path> side_files() const;
};

/// An export whose bases have been written.
struct WrittenBases {
  fs::path folder;
  Json places;      ///< by scope: where a loader finds its "model", and any "adapter"
  Weights unbased;  ///< the modules that no base holds
};

/// Settings that suit a first run on a few hours of speech.
struct FirstRun {
  int64_t lora_rank = 16;
  std::vector<std::string> lora_targets{"all-linear"};
  double lr = 1e-4;
  double whole_weights_lr = 1e-5;
  bool trains_whole_weights = false;  ///< rather than adapters, unless the user asks for those
};

struct Family {
  /// It fills in the architecture's keys for the prompt. The tokenizer must outlive the result.
  using PromptMaker =
      std::function<std::unique_ptr<Prompt>(const formats::Tokenizer&, Architecture&)>;

  /// A program that serves the model from files of its own.
  struct ServingTarget {
    std::string format;  ///< what `export --format` asks for it by
    /// From all the weights, by our names and with any adapters merged, into an empty folder.
    std::function<void(const SpeechLlm&, const Weights&, const fs::path&)> write;
    std::function<std::string(const SpeechLlm&)> usage;  ///< Markdown, for the model card
  };

  std::vector<Base> bases;
  std::unique_ptr<Encoder> encoder;
  std::unique_ptr<Projector> projector;
  std::unique_ptr<Decoder> decoder;
  PromptMaker prompt;
  /// If `encoder` pads every utterance to a window, and training need not: the same encoder without
  /// that padding. It adds no units of its own.
  std::unique_ptr<Encoder> unpadded_encoder;

  /// Every layout of the whole model, in order of preference. `model.init` and adapters may use any
  /// one's names, and `export` can convert to any.
  std::vector<StoredFormat> layouts;
  /// The names that other trainers give its tensors, which `model.init` takes too.
  Naming trainers_naming;
  /// Adds to an export what loads it, if no library has a class for the whole model.
  std::function<void(const SpeechLlm&, const WrittenBases&)> write_loader;
  /// Or else writes the export in place of the bases, if a library's class takes them as one.
  std::optional<ServingTarget> as_one_model;
  std::vector<ServingTarget> runtimes;

  std::vector<std::string> adapter_scopes{"decoder", "encoder", "projector"};
  bool overflows_fp16 = false;
  FirstRun first_run;

  /// The base that holds a top-level module; null if the module is new.
  const Base* base_of(std::string_view scope) const;
  /// Null if that library has no layout for this family.
  const StoredFormat* layout_for(std::string_view library) const;
};

// Helpers for the families.

/// `model.pretrained`, which holds the whole model.
Base whole_base(const hub::Repository& files, Weights stored, StoredFormat layout);

/// transformers' layout for a model of an audio tower, a projector and a language model.
StoredFormat transformers_layout();

/// The one of its version 4, in which it still saves some models.
StoredFormat older_transformers_layout();
/// Whichever of the two `stored` has.
StoredFormat transformers_layout_of(const Weights& stored);

/// `config`, with `defaults` for the keys that it lacks.
JsonObject with_defaults(const JsonObject& config, Json defaults);

/// Says that a config's regularisers, such as its dropout, have no effect here.
void log_unapplied(const JsonObject& config, const std::vector<std::string>& keys);

/// The feature extractor's settings, which may be none.
JsonObject read_front_end(const hub::Repository& files);

/// The text_config in `config`. Unless either says otherwise, it is a Qwen3 with a tied table.
JsonObject read_qwen3_text_config(const JsonObject& config);

}  // namespace shardvox::asr
