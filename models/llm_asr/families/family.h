// A family is what a kind of speech LLM does not share with the others: it reads a config, names
// its tensors, picks an encoder, a projector and a decoder, and owns its options. Where it differs
// from the rest, it supplies the strategy. docs/models.md has the steps to add one.
#pragma once

#include "hub/repository.h"
#include "models/llm_asr/config.h"
#include "models/llm_asr/decoders/decoder.h"
#include "models/llm_asr/decoding/long_form.h"
#include "models/llm_asr/example_builder.h"
#include "models/llm_asr/export/card_code.h"
#include "models/llm_asr/export/export.h"
#include "models/llm_asr/families/naming.h"
#include "models/llm_asr/projectors/projector.h"
#include "models/llm_asr/prompts/prompt.h"

namespace shardvox::asr {

/// How one library stores a model's tensors.
struct StoredFormat {
  enum class Format : std::uint8_t { safetensors, torch };

  std::string library = "transformers";
  Naming naming;
  std::string weight_file = "model.safetensors";
  Format format = Format::safetensors;
  bool repeats_tied_table = false;  ///< it always stores a tied table under both its names

  /// If PEFT names the tensors otherwise: the names that adapters get, and a word to the user.
  std::optional<Naming> peft_naming;
  std::string peft_note;
  /// Why the model cannot be exported in this layout, if that library would compute something else.
  std::string mismatch;
  /// Markdown for the card, if transformers does not load this layout. It then takes no adapter.
  ExportFormat::Usage own_usage;
};

/// The files of a pretrained model.
struct Base {
  std::string key;                   ///< the setting that named it
  Location Architecture::* setting;  ///< the field of `key`
  std::string scope;                 ///< the top-level module that it holds; empty for all of them
  hub::Repository files;
  Weights stored;  ///< by their names in the files
  StoredFormat layout;
  std::string config_file = "config.json";
  std::string text_folder;  ///< of the decoder's config and tokenizer: empty, or ending in "/"

  /// The model's configs, tokenizer and processor, by their names in its folder.
  std::map<std::string, fs::path> side_files() const;
  std::map<std::string, fs::path> licence_files() const;
  /// The model's card, if it has one.
  std::optional<fs::path> card() const { return files.find("README.md"); }
  /// For a base that holds a decoder.
  hub::Repository tokenizer_files() const;
};

/// The names that Base::side_files() looks for. A hub has no cheap listing.
std::span<const char* const> side_file_names();

/// How a model's own weights are trained, where no adapters are.
struct WholeWeights {
  double lr = 1e-5;
  double decoder_lr_share = 1;
  std::vector<std::string> frozen;  ///< for model.freeze
};

/// Settings that suit a first run.
struct FirstRun {
  int64_t lora_rank = 16;
  std::vector<std::string> lora_targets{"all-linear"};
  double lora_lr = 1e-4;
  bool trains_whole_weights = false;  ///< rather than adapters, unless the user asks for those
  WholeWeights on_many_hours;
  WholeWeights on_few_hours;
  WholeWeights on_few_hours_of_a_new_language;
};

/// A model's parts and strategies. The defaults suit a language model that is given audio tokens.
struct Family {
  /// The arguments, of which the last is FamilyOptions::of_training(), must outlive the result.
  using ExampleBuilderMaker = std::function<std::unique_ptr<ExampleBuilder>(
      const SpeechLlm&, const data::Corpus&, const FamilyOptions&)>;

  std::string name;  ///< FamilyEntry::name, which the registry fills in
  std::vector<Base> bases;
  std::unique_ptr<Encoder> encoder;
  std::unique_ptr<Projector> projector;
  std::unique_ptr<Decoder> decoder;
  PromptMaker prompt;
  /// The default of model.prompt in earlier releases, which their runs keep.
  std::string former_prompt;

  ExampleBuilderMaker example_builder = [](const SpeechLlm& llm, const data::Corpus& corpus,
                                           const FamilyOptions& /*options*/) {
    return std::make_unique<ExampleBuilder>(llm, corpus);
  };
  std::unique_ptr<LongForm> long_form = std::make_unique<LongForm>();
  std::vector<ExportFormat> exports{bases_format()};
  TransformersUse in_transformers;  ///< for a model that has one base

  /// Every layout of the whole model, in order of preference. `model.init` and adapters may use any
  /// one's names.
  std::vector<StoredFormat> layouts;
  /// The names that other trainers give the model's tensors, which `model.init` takes too.
  Naming trainers_naming;

  std::vector<std::string> adapter_scopes{"decoder", "encoder", "projector"};
  bool overflows_fp16 = false;
  FirstRun first_run;

  /// The base that holds a top-level module; null if the module is new.
  const Base* base_of(std::string_view scope) const;
};

/// An export format that a family's models have.
struct OfferedFormat {
  FormatName format;
  std::string condition;  ///< if only some of the models have it: which, as a clause for messages
};

/// What is known of a family before a model is opened.
struct FamilyEntry {
  std::string name;               ///< for messages
  std::string model_type;         ///< in its models' config.json
  std::string other_config_file;  ///< marks a layout that has no model_type
  /// `files` are those of `model.pretrained`, or for a composed model of `model.encoder`.
  Family (*open)(const hub::Repository& files, const Architecture&);
  std::optional<OptionTable> model_options;     ///< for FamilyOptions::of_models()
  std::optional<OptionTable> training_options;  ///< for FamilyOptions::of_training()
  std::vector<OfferedFormat> export_formats;    ///< beside kTransformersFormat, which all have
};

// Helpers for the families.

/// `model.pretrained`, which holds the whole model.
Base whole_base(const hub::Repository& files, Weights stored, StoredFormat layout);

/// transformers' layout for a model of an audio tower, a projector and a language model.
StoredFormat transformers_layout();

/// The layout of transformers 4, in which version 5 still saves some models.
StoredFormat older_transformers_layout();
/// Whichever of transformers' two layouts `stored` has.
StoredFormat transformers_layout_of(const Weights& stored);

/// `config`, with `defaults` for the keys that it lacks.
JsonObject with_defaults(const JsonObject& config, Json defaults);

/// Says that a config's regularisers, such as its dropout, have no effect here.
void log_unapplied(const JsonObject& config, const std::vector<std::string>& keys);

/// The feature extractor's settings, which may be none.
JsonObject read_front_end(const hub::Repository& files);

/// For TransformersUse::front_end.
Json whisper_front_end(int64_t bins);

/// The text_config in `config`. Unless either says otherwise, it is a Qwen3 with a tied table.
JsonObject read_qwen3_text_config(const JsonObject& config);

}  // namespace shardvox::asr
