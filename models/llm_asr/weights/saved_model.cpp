#include "models/llm_asr/weights/saved_model.h"

#include "data/text/languages.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "lora/adapter.h"
#include "lora/peft.h"
#include "models/llm_asr/serving.h"

namespace shardvox::asr {
namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kDescriptionFile = "model.json";
constexpr const char* kWeightFile = "model.safetensors";

bool a_base_has_spellings(const Description& description, const fs::path& folder) {
  return std::ranges::any_of(description.bases, [&](const auto& base) {
    const std::string& key = base.first;
    try {
      Location location;
      shardvox::read_setting({description.settings.value(key, ""), key, folder}, location);
      return hub::Repository(key, location, /*shapes_only=*/true)
          .find("normalizer.json")
          .has_value();
    } catch (const InputError&) {
      return false;  // a base that has moved is reported when the model is opened
    }
  });
}

/// A history leaves out a score.spellings that was a path, and whisper_english needs them.
void drop_normaliser_without_spellings(Description& description, const fs::path& folder) {
  Json& serving = description.serving;
  const std::string steps = dump_json(serving.value("score.normalize", Json()));
  if (steps.find("whisper_english") == std::string::npos || serving.contains("score.spellings") ||
      a_base_has_spellings(description, folder))
    return;
  serving.erase("score.normalize");
  log::info(
      "{} was validated with score.normalize = {}. It has no record of its score.spellings, so "
      "that is not its default",
      folder.string(), steps);
}

/// Releases before serving settings took any text for a language, and kept the others only for the
/// card.
void upgrade(Description& description, const fs::path& folder) {
  description.serving = serving_keys_in(description.history.value("settings", Json::object()));
  const std::string language = description.settings.value(kLanguageKey, "");
  const std::string prompt = description.settings.value("model.prompt", "");
  if (prompt.empty()) return;  // it is a Whisper
  drop_normaliser_without_spellings(description, folder);
  if (language.empty()) return;
  const data::KnownLanguage* known = data::find_language(language);
  // Fun-ASR-Nano, the one with this word in its prompt, has no word for most languages.
  const bool may_lack_it = prompt.find("语音转写") != std::string::npos && known != nullptr &&
                           known->code != "zh" && known->code != "en" && known->code != "ja";
  if (known == nullptr || may_lack_it) description.settings["model.new_languages"] = {language};
}

}  // namespace

std::string adapter_folder(const std::string& scope) {
  return scope == "decoder" ? "adapter" : scope + "_adapter";
}

Description Description::of(const SpeechLlm& llm) {
  return {llm.architecture().to_json(), llm.adapters(), llm.bases(), Json::object(),
          llm.starting_files()};
}

Description Description::read(const fs::path& folder) {
  if (!fs::exists(folder / kDescriptionFile)) {
    throw InputError(
        "{} is not a MODEL: it has no {}. Give a run's final/, a checkpoint, an average, an export "
        "or a pretrained speech LLM",
        folder.string(), kDescriptionFile);
  }
  const JsonObject file = JsonObject::read(folder / kDescriptionFile);
  if (file.size("format_version") > kFormatVersion)
    file.refuse("format_version", "a newer Shardvox wrote it, so upgrade");
  Description description{file.object("settings").json(),
                          file.get<lora::Specs>("adapters"),
                          file.get<std::map<std::string, std::string>>("bases"),
                          file.get("history", Json::object()),
                          file.get("starting_files", std::set<std::string>()),
                          fs::exists(folder / kSpeechFile) ? read_file(folder / kSpeechFile) : "",
                          file.get("serving", Json::object())};
  if (!file.has("serving")) upgrade(description, folder);
  return description;
}

Json Description::to_json() const {
  return {{"format_version", kFormatVersion},
          {"settings", settings},
          {"adapters", adapters},
          {"bases", bases},
          {"history", history},
          {"starting_files", starting_files},
          {"serving", serving}};
}

fs::path Description::find(const fs::path& folder) {
  for (const fs::path& candidate : {folder, folder / kExportFolder}) {
    if (fs::exists(candidate / kDescriptionFile)) return candidate;
  }
  return {};
}

std::string base_name(const Location& location) {
  if (location.is_folder()) return location.text;
  if (!hub::is_on_hub(location)) return public_name(location);  // they cannot open a remote
  const std::string name = location.text.substr(0, location.text.find('@'));
  return name.starts_with(hub::kModelScope) ? name.substr(hub::kModelScope.size()) : name;
}

std::string name_for_loaders(const Location& location) {
  return location.text.starts_with(hub::kModelScope) ? location.text : base_name(location);
}

std::string public_name(const Location& location) {
  if (hub::is_on_hub(location)) return location.text;
  std::string_view text = location.text;
  while (text.ends_with('/')) text.remove_suffix(1);
  return std::string(text.substr(text.find_last_of("/:") + 1));
}

std::optional<std::string> base_commit(const Location& location) {
  const std::size_t at = location.text.find('@');
  if (location.is_folder() || location.is_remote() || at == std::string::npos) return std::nullopt;
  return location.text.substr(at + 1);
}

void write_model(const fs::path& folder, const Description& description, Weights weights) {
  fs::create_directories(folder);
  for (const auto& [scope, spec] : description.adapters) {
    lora::PeftAdapter adapter{{{scope, spec}}, {}};
    for (const auto& [name, weight] : weights) {
      if (name.starts_with(scope + ".") &&
          (name.find(".lora_") != std::string::npos || lora::trains_bias(adapter.specs, name)))
        adapter.weights[name] = weight;
    }
    // PEFT's file has the start folded in, so going on from it would train that too.
    if (!spec.subtracts())
      std::erase_if(weights,
                    [&](const auto& entry) { return adapter.weights.contains(entry.first); });
    lora::write_peft(
        folder / adapter_folder(scope), adapter,
        name_for_loaders({description.settings.value("model." + scope, "")}),
        [start = scope.size() + 1](const std::string& name) { return name.substr(start); });
  }
  write_safetensors(folder / kWeightFile, weights);
  if (!description.speech.empty()) write_atomically(folder / kSpeechFile, description.speech);
  write_atomically(folder / kDescriptionFile, dump_json(description.to_json(), 2) + "\n");
}

Weights read_model_weights(const fs::path& folder, const Description& description) {
  Weights weights = read_safetensors(folder / kWeightFile);
  for (const auto& [scope, spec] : description.adapters) {
    if (spec.subtracts()) continue;
    lora::PeftAdapter adapter = lora::read_peft(
        folder / adapter_folder(scope), {{}, {spec.modules.begin(), spec.modules.end()}},
        [start = scope + "."](const std::string& name) { return start + name; });
    if (adapter.specs.at(scope).modules != spec.modules)
      throw InputError("{} lacks layers that {} lists; copy the model again",
                       (folder / adapter_folder(scope)).string(), kDescriptionFile);
    weights.merge(adapter.weights);
  }
  return weights;
}

}  // namespace shardvox::asr
