#include "models/llm_asr/families/family.h"

#include <set>

#include "engine/base/log.h"

namespace shardvox::asr {
namespace {

/// A hub has no cheap listing, so these are asked for by name.
constexpr std::array kSideFiles{"config.json",
                                "config.yaml",
                                "configuration.json",
                                "generation_config.json",
                                "preprocessor_config.json",
                                "processor_config.json",
                                "tokenizer.json",
                                "tokenizer.model",
                                "tokenizer_config.json",
                                "vocab.json",
                                "merges.txt",
                                "special_tokens_map.json",
                                "added_tokens.json",
                                "normalizer.json",
                                "chat_template.jinja",
                                "chat_template.json",
                                "multilingual.tiktoken",
                                "LICENSE"};

}  // namespace

std::map<std::string, fs::path> Base::side_files() const {
  std::map<std::string, fs::path> found;
  for (const char* name : kSideFiles) {
    for (const std::string& inside : std::set<std::string>{name, text_folder + name}) {
      if (const auto file = files.find(inside)) found[inside] = *file;
    }
  }
  return found;
}

const Base* Family::base_of(std::string_view scope) const {
  const auto found = std::ranges::find_if(
      bases, [&](const Base& base) { return base.scope.empty() || base.scope == scope; });
  return found == bases.end() ? nullptr : &*found;
}

const Layout* Family::layout_for(std::string_view library) const {
  const auto found = std::ranges::find(layouts, library, &Layout::library);
  return found == layouts.end() ? nullptr : &*found;
}

Base whole_base(const hub::Repository& files, Weights stored, Layout layout) {
  return {.key = "model.pretrained",
          .setting = &Architecture::pretrained,
          .files = files,
          .stored = std::move(stored),
          .layout = std::move(layout)};
}

Layout transformers_layout() {
  return {.naming = {{{"model.audio_tower.", {"encoder."}},
                      {"model.multi_modal_projector.", {"projector."}},
                      {"model.language_model.", {"decoder.model."}},
                      {"lm_head.", {"decoder.lm_head."}}}}};
}

void log_unapplied(const JsonObject& config, const std::vector<std::string>& keys) {
  if (!keys.empty())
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
