#include "lora/peft.h"

#include <algorithm>

#include "engine/base/safetensors.h"

namespace shardvox::lora {
namespace {

constexpr const char* kConfigFile = "adapter_config.json";
constexpr const char* kWeightFile = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";

Spec read_spec(const JsonObject& config) {
  config.expect("peft_type", "LORA");
  config.expect("bias", "none");
  for (const char* key :
       {"use_dora", "use_rslora", "use_qalora", "use_bdlora", "lora_bias", "fan_in_fan_out"})
    config.expect(key, false);
  for (const char* key : {"rank_pattern", "alpha_pattern", "modules_to_save", "layer_replication",
                          "target_parameters", "trainable_token_indices", "alora_invocation_tokens",
                          "arrow_config", "kasa_config", "monteclora_config"}) {
    if (config.has(key) && !config.at(key).empty()) config.refuse(key);
  }
  // These initialisations change the base weights, so the adapter does not fit the original ones.
  if (const char* key = "init_lora_weights"; config.has(key) && config.at(key).is_string()) {
    const auto kind = config.get<std::string>(key);
    if (kind != "gaussian" && kind != "eva" && kind != "orthogonal")
      config.refuse(key, "convert it to a plain LoRA adapter with PEFT");
  }
  Spec spec{
      config.size("r"), config.get<double>("lora_alpha"), config.get("lora_dropout", 0.0), {}};
  if (spec.dropout < 0 || spec.dropout >= 1) config.refuse("lora_dropout");
  return spec;
}

/// A file's name for a tensor, as the model's. An adapter made on a larger model, such as the
/// whole of Whisper, has the scope in its names already.
std::string model_name(const std::string& stored, const std::string& scope) {
  const std::size_t inner = stored.find("." + scope + ".");
  if (inner != std::string::npos) return stored.substr(inner + 1);
  return scope + "." + stored.substr(stored.starts_with(kWrapper) ? kWrapper.size() : 0);
}

std::string layer_of(const std::string& name) {
  return name.ends_with(kDown) || name.ends_with(kUp) ? name.substr(0, name.rfind(".lora_")) : "";
}

}  // namespace

PeftAdapter read_peft(const fs::path& folder, const Targets& targets) {
  const Spec spec = read_spec(JsonObject::read(folder / kConfigFile));
  const Weights stored = read_safetensors(folder / kWeightFile);
  const std::string file = (folder / kWeightFile).string();
  if (stored.empty()) throw InputError("{} holds no tensors; export the adapter again", file);

  std::vector<std::string> fewest_strays;
  for (const std::string& scope : targets.scopes) {
    PeftAdapter adapter{scope, spec, {}};
    std::vector<std::string> strays;
    for (const auto& [stored_name, weight] : stored) {
      const std::string name = model_name(stored_name, scope);
      if (std::ranges::count(targets.layers, layer_of(name)) == 0) strays.push_back(stored_name);
      adapter.spec.modules.insert(layer_of(name));
      adapter.weights[name] = weight;
    }
    if (strays.empty()) {
      if (adapter.weights.size() != 2 * adapter.spec.modules.size())
        throw InputError("{} lacks lora_A or lora_B for some layer; export the adapter again",
                         file);
      return adapter;
    }
    if (fewest_strays.empty() || strays.size() < fewest_strays.size()) fewest_strays = strays;
  }
  throw InputError(
      "{} has tensors that fit no layer of this model: {}. Use the base model that it was trained "
      "on",
      file, list_some(fewest_strays, 3));
}

void write_peft(const fs::path& folder, const std::string& scope, const Spec& spec,
                const std::string& base, Weights& weights, const std::function<void()>& tick) {
  Weights tensors;
  std::vector<std::string> targets;
  for (const std::string& module : spec.modules) {
    const std::string& target = targets.emplace_back(module.substr(scope.size() + 1));
    for (const char* matrix : {kDown, kUp}) {
      tensors[fmt::format("{}{}{}", kWrapper, target, matrix)] = weights.at(module + matrix);
      weights.erase(module + matrix);
    }
  }
  const auto whole_alpha = static_cast<int64_t>(spec.alpha);
  const Json config{
      {"peft_type", "LORA"},
      {"base_model_name_or_path", base},
      {"task_type", nullptr},
      {"r", spec.rank},
      {"lora_alpha",
       static_cast<double>(whole_alpha) == spec.alpha ? Json(whole_alpha) : Json(spec.alpha)},
      {"lora_dropout", spec.dropout},
      {"target_modules", targets},
      {"bias", "none"},
      {"inference_mode", true}};
  fs::create_directories(folder);
  write_safetensors(folder / kWeightFile, tensors, tick);
  write_atomically(folder / kConfigFile, dump_json(config, 2) + "\n");
}

}  // namespace shardvox::lora
