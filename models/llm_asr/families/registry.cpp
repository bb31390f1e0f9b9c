#include "models/llm_asr/families/registry.h"

namespace shardvox::asr {
namespace {

/// A family that `model.pretrained` can name.
struct Pretrained {
  std::string name;        ///< for messages
  std::string model_type;  ///< in its config.json
  Family (*open)(const hub::Repository&, const Architecture&);
  std::string other_config_file;  ///< which marks a layout of it that has no model_type
  std::vector<std::string> keys;  ///< of the config, which only this family reads
};

const std::vector<Pretrained> kPretrained{
    {.name = "Qwen3-ASR", .model_type = "qwen3_asr", .open = open_qwen3_asr},
    {.name = "Fun-ASR-Nano",
     .model_type = "fun_asr_nano",
     .open = open_fun_asr_nano,
     .other_config_file = "config.yaml",
     .keys = {"model.front_end"}},
    {.name = "Voxtral", .model_type = "voxtral", .open = open_voxtral},
    {.name = "Qwen2-Audio", .model_type = "qwen2_audio", .open = open_qwen2_audio},
    {.name = "Whisper", .model_type = "whisper", .open = open_whisper, .keys = {"model.task"}},
};

/// The keys that only a composed model reads, or their starts.
constexpr std::array kComposedKeys{"model.encoder", "model.decoder", "model.projector."};

/// Those that are not at their defaults.
std::vector<std::string> keys_set_in(const Architecture& architecture) {
  const Json defaults = Architecture().to_json();
  const Json values = architecture.to_json();
  std::vector<std::string> keys;
  for (const auto& item : values.items()) {
    if (defaults.value(item.key(), Json()) != item.value()) keys.push_back(item.key());
  }
  return keys;
}

void refuse_composed_keys(const Architecture& architecture) {
  for (const std::string& key : keys_set_in(architecture)) {
    if (std::ranges::none_of(kComposedKeys,
                             [&](const char* start) { return key.starts_with(start); }))
      continue;
    throw InputError(
        "{} is for a composed model, and model.pretrained names a whole one; leave one of them out",
        key);
  }
}

void refuse_keys_of_others(const Architecture& architecture, const Pretrained* chosen) {
  for (const std::string& key : keys_set_in(architecture)) {
    for (const Pretrained& family : kPretrained) {
      if (&family != chosen && std::ranges::count(family.keys, key) > 0)
        throw InputError("{} is for {} alone; leave it out", key, family.name);
    }
  }
}

const Pretrained& recognise(const hub::Repository& files) {
  const std::optional<fs::path> config_file = files.find("config.json");
  if (!config_file || !JsonObject::read(*config_file).has("model_type")) {
    for (const Pretrained& family : kPretrained) {
      if (!family.other_config_file.empty() && files.find(family.other_config_file)) return family;
    }
  }

  const JsonObject config = files.json("config.json");
  const auto found = std::ranges::find(kPretrained, config.get<std::string>("model_type"),
                                       &Pretrained::model_type);
  if (found == kPretrained.end()) {
    std::vector<std::string> types;
    std::ranges::transform(kPretrained, std::back_inserter(types), &Pretrained::model_type);
    config.refuse("model_type",
                  fmt::format("a whole speech LLM can be {}. Give an encoder and a language model "
                              "as model.encoder and model.decoder",
                              fmt::join(types, " or ")));
  }
  config.expect("quantization_config", nullptr);
  return *found;
}

}  // namespace

Family open_family(const Architecture& architecture) {
  if (architecture.pretrained.text.empty()) {
    refuse_keys_of_others(architecture, nullptr);
    return open_composed(architecture);
  }
  refuse_composed_keys(architecture);
  const hub::Repository files("model.pretrained", architecture.pretrained,
                              architecture.shapes_only);
  const Pretrained& family = recognise(files);
  refuse_keys_of_others(architecture, &family);
  return family.open(files, architecture);
}

bool holds_pretrained_model(const fs::path& folder) {
  return fs::exists(folder / "config.json") ||
         std::ranges::any_of(kPretrained, [&](const Pretrained& family) {
           return !family.other_config_file.empty() &&
                  fs::exists(folder / family.other_config_file);
         });
}

}  // namespace shardvox::asr
