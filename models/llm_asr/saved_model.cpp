#include "models/llm_asr/saved_model.h"

#include "engine/base/safetensors.h"
#include "lora/peft.h"

namespace shardvox::asr {
namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kDescriptionFile = "model.json";
constexpr const char* kWeightFile = "model.safetensors";

std::string adapter_folder(const std::string& scope) {
  return scope == "decoder" ? "adapter" : scope + "_adapter";
}

}  // namespace

Description Description::of(const SpeechLlm& llm) {
  Architecture architecture = llm.architecture();
  Settings settings;
  architecture.describe(settings);
  return {settings.to_json(), llm.adapters(), llm.bases()};
}

Description Description::read(const fs::path& folder) {
  if (!fs::exists(folder / kDescriptionFile)) {
    throw InputError(
        "{} is not a MODEL: it has no {}. Give a run's final/, one of its checkpoints, or its "
        "average/",
        folder.string(), kDescriptionFile);
  }
  const JsonObject file = JsonObject::read(folder / kDescriptionFile);
  if (file.size("format_version") > kFormatVersion)
    file.refuse("format_version", "a newer Shardvox wrote it, so upgrade");
  return {file.object("settings").json(), file.get<lora::Specs>("adapters"),
          file.get<std::map<std::string, std::string>>("bases")};
}

Json Description::to_json() const {
  return {{"format_version", kFormatVersion},
          {"settings", settings},
          {"adapters", adapters},
          {"bases", bases}};
}

void write_model(const fs::path& folder, const Description& description, Weights weights,
                 const std::function<void()>& tick) {
  for (const auto& [scope, spec] : description.adapters) {
    std::string base = description.settings.at("model." + scope);
    if (!base.starts_with('/')) base = base.substr(0, base.find('@'));
    lora::write_peft(folder / adapter_folder(scope), scope, spec, base, weights, tick);
  }
  write_safetensors(folder / kWeightFile, weights, tick);
  write_atomically(folder / kDescriptionFile, dump_json(description.to_json(), 2) + "\n");
}

Weights read_model_weights(const fs::path& folder, const Description& description) {
  Weights weights = read_safetensors(folder / kWeightFile);
  for (const auto& [scope, spec] : description.adapters) {
    lora::PeftAdapter adapter = lora::read_peft(
        folder / adapter_folder(scope), {{scope}, {spec.modules.begin(), spec.modules.end()}});
    if (adapter.spec.modules != spec.modules)
      throw InputError("{} lacks layers that {} lists; copy the model again",
                       (folder / adapter_folder(scope)).string(), kDescriptionFile);
    weights.merge(adapter.weights);
  }
  return weights;
}

}  // namespace shardvox::asr
