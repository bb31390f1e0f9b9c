#include "models/llm_asr/families/family.h"

#include <set>

namespace shardvox::asr {
namespace {

using Opener = Family (*)(const hub::Repository&, const Architecture&);

/// By the model_type of config.json.
const std::map<std::string, Opener> kFamilies{
    {"qwen3_asr", open_qwen3_asr},
    {"fun_asr_nano", open_fun_asr_nano},
};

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

void refuse_composed_keys(Architecture architecture) {
  Architecture defaults{.pretrained = architecture.pretrained,
                        .prompt = architecture.prompt,
                        .stop_token = architecture.stop_token,
                        .language = architecture.language,
                        .front_end = architecture.front_end,
                        .quantize = architecture.quantize};
  Settings given;
  Settings plain;
  architecture.describe(given);
  defaults.describe(plain);
  const Json values = given.to_json();
  for (const auto& item : values.items()) {
    if (plain.to_json().value(item.key(), Json()) != item.value())
      throw InputError(
          "{} is for a composed model, and model.pretrained names a whole one; leave one of them "
          "out",
          item.key());
  }
}

Family open_pretrained(const Architecture& architecture, Activity& activity) {
  refuse_composed_keys(architecture);
  const hub::Repository files("model.pretrained", architecture.pretrained, architecture.shapes_only,
                         activity);
  const std::optional<fs::path> config_file = files.find("config.json");
  // FunASR's own layout describes the model in config.yaml.
  if ((!config_file || !JsonObject::read(*config_file).has("model_type")) &&
      files.find("config.yaml"))
    return open_fun_asr_nano(files, architecture);
  const JsonObject config = files.json("config.json");
  const auto family = kFamilies.find(config.get<std::string>("model_type"));
  if (family == kFamilies.end())
    config.refuse("model_type",
                  "a whole speech LLM can be qwen3_asr or fun_asr_nano. Give an encoder and a "
                  "language model as model.encoder and model.decoder");
  config.expect("quantization_config", nullptr);
  return family->second(files, architecture);
}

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

Family open_family(const Architecture& architecture, Activity& activity) {
  Family family = architecture.pretrained.text.empty() ? open_composed(architecture, activity)
                                                       : open_pretrained(architecture, activity);
  if (architecture.front_end && !family.funasr_naming)
    throw InputError("model.front_end is for Fun-ASR-Nano alone; leave it out");
  return family;
}

Naming transformers_naming() {
  return {{{"model.audio_tower.", {"encoder."}},
           {"model.multi_modal_projector.", {"projector."}},
           {"model.language_model.", {"decoder.model."}},
           {"lm_head.", {"decoder.lm_head."}}}};
}

JsonObject read_front_end(const hub::Repository& files) {
  if (const auto path = files.find("preprocessor_config.json")) return JsonObject::read(*path);
  if (const auto path = files.find("processor_config.json")) {
    if (const JsonObject processor = JsonObject::read(*path); processor.has("feature_extractor"))
      return processor.object("feature_extractor");
  }
  return {Json::object(), "the feature extractor"};
}

JsonObject read_text_config(const JsonObject& config) {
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
