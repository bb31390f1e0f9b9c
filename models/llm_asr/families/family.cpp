#include "models/llm_asr/families/family.h"

#include <set>

#include "engine/base/log.h"
#include "hub/tokenizer_files.h"

namespace shardvox::asr {
namespace {

constexpr std::array kSideFiles{"config.json",
                                "config.yaml",
                                "configuration.json",
                                "generation_config.json",
                                "preprocessor_config.json",
                                "processor_config.json",
                                "tokenizer.json",
                                "tokenizer.model",
                                "tekken.json",
                                "tokenizer_config.json",
                                "vocab.json",
                                "merges.txt",
                                "special_tokens_map.json",
                                "added_tokens.json",
                                "normalizer.json",
                                "chat_template.jinja",
                                "chat_template.json",
                                "multilingual.tiktoken"};

}  // namespace

std::map<std::string, fs::path> Base::side_files() const {
  std::map<std::string, fs::path> found;
  for (const char* name : kSideFiles) {
    for (const std::string& inside : std::set<std::string>{name, text_folder + name}) {
      if (const auto file = files.find(inside)) found[inside] = *file;
    }
  }
  if (scope == "encoder") return found;
  // A checkpoint may have borrowed its tokenizer, and lacks the files that go with that.
  const hub::Repository lender = tokenizer_files();
  if (lender.pinned() == files.pinned()) return found;
  for (const std::string name : kSideFiles) {
    if (name == "config.json" || name == "generation_config.json") continue;
    if (const auto file = lender.find(name)) found.emplace(name, *file);
  }
  return found;
}

std::map<std::string, fs::path> Base::licence_files() const {
  std::map<std::string, fs::path> found;
  for (const char* name : {"LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "USE_POLICY.md"}) {
    if (const auto file = files.find(name)) found[name] = *file;
  }
  return found;
}

hub::Repository Base::tokenizer_files() const {
  return hub::find_tokenizer_files(files, text_folder);
}

std::span<const char* const> side_file_names() {
  return kSideFiles;
}

Json whisper_front_end(int64_t bins) {
  return {{"feature_extractor_type", "WhisperFeatureExtractor"}, {"feature_size", bins}};
}

const Base* Family::base_of(std::string_view scope) const {
  const auto found = std::ranges::find_if(
      bases, [&](const Base& base) { return base.scope.empty() || base.scope == scope; });
  return found == bases.end() ? nullptr : &*found;
}

Base whole_base(const hub::Repository& files, Weights stored, StoredFormat layout) {
  return {.key = "model.pretrained",
          .setting = &Architecture::pretrained,
          .files = files,
          .stored = std::move(stored),
          .layout = std::move(layout)};
}

StoredFormat transformers_layout() {
  return {.naming = {{{"model.audio_tower.", {"encoder."}},
                      {"model.multi_modal_projector.", {"projector."}},
                      {"model.language_model.", {"decoder.model."}},
                      {"lm_head.", {"decoder.lm_head."}}}}};
}

StoredFormat older_transformers_layout() {
  return {
      .naming = {{{"audio_tower.", {"encoder."}},
                  {"multi_modal_projector.", {"projector."}},
                  {"language_model.", {"decoder."}}}},
      .peft_naming = transformers_layout().naming,
      .peft_note = "the adapter has the names of transformers 5. For an older one, add --merge"};
}

StoredFormat transformers_layout_of(const Weights& stored) {
  if (stored.contains("model.audio_tower.conv1.weight")) return transformers_layout();
  StoredFormat layout = older_transformers_layout();
  // transformers 5.17 saves a model that it did not load with one "model." too many.
  const std::string doubled = "language_model.model.model.";
  if (stored.contains(doubled + "norm.weight"))
    layout.naming.rules.insert(layout.naming.rules.begin(), {doubled, {"decoder.model."}});
  return layout;
}

JsonObject with_defaults(const JsonObject& config, Json defaults) {
  defaults.update(config.json());
  return {std::move(defaults), config.where()};
}

void log_unapplied(const JsonObject& config, const std::vector<std::string>& keys) {
  // A model is opened more than once, such as to find its commit on the hub.
  static std::set<std::string> logged;
  if (keys.empty() || logged.contains(config.where())) return;
  logged.insert(config.where());
  log::info("{} sets {}, which training does not apply; see lora.dropout and [augment]",
            config.where(), list_some(keys));
}

JsonObject read_front_end(const hub::Repository& files) {
  if (const auto path = files.find("preprocessor_config.json")) return JsonObject::read(*path);
  if (const auto path = files.find("processor_config.json")) {
    if (const JsonObject processor = JsonObject::read(*path); processor.has("feature_extractor"))
      return processor.object("feature_extractor");
  }
  return {Json::object(), "the feature extractor"};
}

JsonObject read_qwen3_text_config(const JsonObject& config) {
  const JsonObject text = config.object("text_config");
  Json values = text.json();
  if (text.get<std::string>("model_type", "qwen3").starts_with("qwen3_asr") ||
      !text.has("model_type"))
    values["model_type"] = "qwen3";
  values["tie_word_embeddings"] =
      config.get("tie_word_embeddings", text.get("tie_word_embeddings", true));
  return {values, text.where()};
}

}  // namespace shardvox::asr
