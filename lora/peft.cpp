#include "lora/peft.h"

#include <algorithm>
#include <regex>

#include "engine/base/safetensors.h"

#include "lora/merge.h"

namespace shardvox::lora {
namespace {

constexpr const char* kConfigFile = "adapter_config.json";
constexpr const char* kWeightFile = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kBaseLayer = ".base_layer";
constexpr std::size_t kLongestPattern = 1000;  // std::regex recurses, and would overflow the stack

Spec read_spec(const JsonObject& config) {
  config.expect("peft_type", "LORA");

  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "fan_in_fan_out"})
    config.expect(key, false);
  for (const char* key :
       {"layer_replication", "target_parameters", "trainable_token_indices",
        "alora_invocation_tokens", "arrow_config", "kasa_config", "monteclora_config"}) {
    if (config.has(key) && !config.at(key).empty()) config.refuse(key);
  }
  // These initialisations change the base weights, so the adapter does not fit the original ones.
  if (const char* key = "init_lora_weights"; config.has(key) && config.at(key).is_string()) {
    const auto kind = config.get<std::string>(key);
    if (kind != "gaussian" && kind != "eva" && kind != "orthogonal")
      config.refuse(key, "convert it to a plain LoRA adapter with PEFT");
  }
  Spec spec{config.size("r"),
            config.get<double>("lora_alpha"),
            config.get("lora_dropout", 0.0),
            {},
            config.get("use_rslora", false)};
  spec.bias = config.get<std::string>("bias", "none");
  if (spec.bias != "none" && spec.bias != "lora_only" && spec.bias != "all") config.refuse("bias");
  if (spec.dropout < 0 || spec.dropout >= 1) config.refuse("lora_dropout");
  return spec;
}

bool ends_with_pattern(const std::string& layer, const std::string& pattern) {
  const bool is_plain = pattern.find_first_of("\\^$*+?([{|") == std::string::npos;
  if (is_plain) return layer.ends_with("." + pattern);
  return std::regex_match(layer, std::regex("(.*\\.)?(" + pattern + ")"));
}

/// What a `rank_pattern` or an `alpha_pattern` gives the layer.
template <class T>
std::optional<T> patterned(const JsonObject& config, const char* key, const std::string& layer) {
  const auto values = config.get(key, std::map<std::string, T>());
  if (values.contains(layer)) return values.at(layer);
  std::optional<T> found;
  for (const auto& [pattern, value] : values) {
    if (pattern.size() > kLongestPattern) config.refuse(key);
    try {
      if (!ends_with_pattern(layer, pattern)) continue;
    } catch (const std::regex_error&) {
      config.refuse(key);
    }
    if (found && *found != value) config.refuse(key, "two patterns match " + layer);
    found = value;
  }
  return found;
}

/// An adapter made on a larger model, such as the whole of Whisper, has the scope in its names.
std::string in_scope(const std::string& name, const std::string& scope) {
  const std::size_t inner = ("." + name).find("." + scope + ".");
  return inner != std::string::npos ? name.substr(inner) : scope + "." + name;
}

std::string layer_of(const std::string& name) {
  return name.ends_with(kDown) || name.ends_with(kUp) ? name.substr(0, name.rfind(".lora_")) : "";
}

/// Adds to `strays` the factors that fit no layer.
PeftAdapter interpret(const JsonObject& config, const Weights& stored, const Targets& targets,
                      const Rename& rename, std::vector<std::string>& strays) {
  const Spec common = read_spec(config);
  PeftAdapter adapter;
  for (const auto& [full_name, weight] : stored) {
    std::string plain = full_name.substr(full_name.starts_with(kWrapper) ? kWrapper.size() : 0);
    if (const std::size_t at = plain.find(kBaseLayer); at != std::string::npos)
      plain.erase(at, kBaseLayer.size());
    const std::string name = rename(plain);
    adapter.weights[name] = weight;
    if (plain.find(".lora_") == std::string::npos) continue;
    const std::string layer = layer_of(name);
    if (std::ranges::count(targets.layers, layer) == 0) {
      strays.push_back(full_name);
      continue;
    }
    Spec& spec = adapter.specs.emplace(layer.substr(0, layer.find('.')), common).first->second;
    spec.modules.insert(layer);
    if (const auto rank = patterned<int64_t>(config, "rank_pattern", layer_of(plain)))
      spec.ranks[layer] = std::clamp<int64_t>(*rank, 1, kMaxRank);
    if (const auto alpha = patterned<double>(config, "alpha_pattern", layer_of(plain)))
      spec.alphas[layer] = *alpha;
  }
  return adapter;
}

std::string advice_on(const std::vector<std::string>& strays) {
  const auto any_has = [&](std::string_view part) {
    return std::ranges::any_of(
        strays, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  };
  constexpr std::string_view kMerge = "merge it into its base with PEFT's merge_and_unload()";
  if (any_has(".encoder_attn.") || any_has("decoder.layers."))
    return fmt::format(
        "It adapts Whisper's own decoder, so give that Whisper as model.pretrained, or {}", kMerge);
  if (any_has("lm_head.") || any_has("proj_out.") || any_has(".lora_embedding_") || any_has("conv"))
    return fmt::format("Embeddings, convolutions and the output layer take no adapter here, so {}",
                       kMerge);
  return "Use the base model that it was trained on";
}

Json integer_if_whole(double number) {
  return std::trunc(number) == number ? Json(static_cast<int64_t>(number)) : Json(number);
}

}  // namespace

PeftAdapter read_peft(const fs::path& folder, const Targets& targets, const Rename& from_base) {
  const fs::path file = folder / kWeightFile;
  return read_peft(file, read_safetensors(file), targets, from_base);
}

PeftAdapter read_peft(const fs::path& path, const Weights& stored, const Targets& targets,
                      const Rename& from_base) {
  const JsonObject config = JsonObject::read(path.parent_path() / kConfigFile);
  const std::string file = path.string();
  std::vector<Rename> namings{from_base};
  for (const std::string& scope : targets.scopes)
    namings.emplace_back([&scope](const std::string& name) { return in_scope(name, scope); });

  std::vector<std::string> fewest_strays;
  for (const Rename& rename : namings) {
    std::vector<std::string> strays;
    PeftAdapter adapter = interpret(config, stored, targets, rename, strays);
    if (!strays.empty()) {
      if (fewest_strays.empty() || strays.size() < fewest_strays.size()) fewest_strays = strays;
      continue;
    }
    if (adapter.specs.empty())
      throw InputError("{} holds no LoRA tensors; export the adapter again", file);
    for (const auto& [scope, spec] : adapter.specs) {
      for (const std::string& layer : spec.modules) {
        if (!adapter.weights.contains(layer + kDown) || !adapter.weights.contains(layer + kUp))
          throw InputError("{} lacks lora_A or lora_B for {}; export the adapter again", file,
                           layer);
      }
    }
    return adapter;
  }
  throw InputError("{} has tensors that fit no layer of this model: {}. {}", file,
                   list_some(fewest_strays, 3), advice_on(fewest_strays));
}

void write_peft(const fs::path& folder, PeftAdapter adapter, const std::string& base,
                const Rename& to_base, const std::function<void()>& tick) {
  fold(adapter.specs, adapter.weights);
  const auto module_name = [&](const std::string& module) {
    const std::string name = to_base(module + ".weight");
    return name.substr(0, name.rfind('.'));
  };
  const Spec& first = adapter.specs.begin()->second;
  Json config{{"peft_type", "LORA"},
              {"base_model_name_or_path", base},
              {"task_type", nullptr},
              {"r", first.rank},
              {"lora_alpha", integer_if_whole(first.alpha)},
              {"lora_dropout", first.dropout},
              {"use_rslora", first.rslora},
              {"bias", first.bias},
              {"inference_mode", true}};
  std::set<std::string> adapted;
  for (const auto& [scope, spec] : adapter.specs) {
    for (const std::string& layer : spec.modules) {
      adapted.insert(layer);
      config["target_modules"].push_back(module_name(layer));
      const int64_t rank = spec.rank_of(layer);
      const double root = std::sqrt(static_cast<double>(rank));
      double alpha = spec.alpha_of(layer);
      if (spec.rslora != first.rslora) alpha *= spec.rslora ? root : 1 / root;
      if (rank != first.rank) config["rank_pattern"][module_name(layer)] = rank;
      if (alpha != first.alpha)
        config["alpha_pattern"][module_name(layer)] = integer_if_whole(alpha);
    }
  }
  Weights tensors;
  for (const auto& [name, weight] : adapter.weights) {
    const std::string module =
        layer_of(name).empty() ? name.substr(0, name.rfind('.')) : layer_of(name);
    const bool wrapped = layer_of(name).empty() && adapted.contains(module);
    tensors[fmt::format("{}{}{}{}", kWrapper, module_name(module), wrapped ? kBaseLayer : "",
                        name.substr(module.size()))] = weight;
    if (!adapted.contains(module) && name.ends_with(".weight"))
      config["modules_to_save"].push_back(module_name(module));
  }
  fs::create_directories(folder);
  write_safetensors(folder / kWeightFile, tensors, tick);
  write_atomically(folder / kConfigFile, dump_json(config, 2) + "\n");
}

}  // namespace shardvox::lora
