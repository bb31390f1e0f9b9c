#include "lora/peft.h"

#include <algorithm>
#include <array>

#include "engine/base/safetensors.h"

#include "lora/merge.h"
#include "lora/peft_config.h"

namespace shardvox::lora {
namespace {

constexpr const char* kWeightFile = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kBaseLayer = ".base_layer";

/// PEFT's name for each of our layers.
using Modules = std::map<std::string, std::string>;

/// An adapter made on a larger model, such as the whole of Whisper, has the scope in its names.
std::string in_scope(const std::string& name, const std::string& scope) {
  const std::size_t inner = ("." + name).find("." + scope + ".");
  return inner != std::string::npos ? name.substr(inner) : scope + "." + name;
}

std::string layer_of(const std::string& name) {
  return name.ends_with(kDown) || name.ends_with(kUp) ? name.substr(0, name.rfind(".lora_")) : "";
}

/// A file's tensors under one way of naming them.
struct NamedTensors {
  Weights weights;
  Modules modules;
  std::set<std::string> modules_to_save;  ///< their tensors
  std::vector<std::string> strays;        ///< the factors that fit no layer
};

/// With `bias = "all"`, PEFT stores a saved module's bias twice more, under its wrapper's names.
bool is_wrappers_copy(const std::string& name, const Weights& stored) {
  constexpr std::array<std::string_view, 2> kCopies{".modules_to_save", ".original_module"};
  return name.ends_with(".bias") && std::ranges::any_of(kCopies, [&](std::string_view part) {
           const std::size_t at = name.find(part);
           return at != std::string::npos &&
                  stored.contains(name.substr(0, at) + name.substr(at + part.size()));
         });
}

NamedTensors read_as(const Rename& rename, const PeftConfig& config, const Weights& stored,
                     const Targets& targets) {
  NamedTensors reading;
  for (const auto& [full_name, weight] : stored) {
    if (is_wrappers_copy(full_name, stored)) continue;
    std::string plain = full_name.substr(full_name.starts_with(kWrapper) ? kWrapper.size() : 0);
    if (const std::size_t at = plain.find(kBaseLayer); at != std::string::npos)
      plain.erase(at, kBaseLayer.size());
    const std::string name = rename(plain);
    reading.weights[name] = weight;
    if (plain.find(".lora_") == std::string::npos) {
      if (config.trains_whole(plain)) reading.modules_to_save.insert(name);
    } else if (std::ranges::count(targets.layers, layer_of(name)) == 0) {
      reading.strays.push_back(full_name);
    } else {
      reading.modules[layer_of(name)] = layer_of(plain);
    }
  }
  return reading;
}

/// PEFT's name for a layer of which the file has no tensor, by analogy with one that it has.
std::optional<std::string> infer_module(const std::string& layer, const Modules& known,
                                        const Rename& rename) {
  const auto neighbour = known.lower_bound(scope_of(layer) + ".");
  if (neighbour == known.end() || scope_of(neighbour->first) != scope_of(layer))
    return std::nullopt;
  const auto& [ours, theirs] = *neighbour;
  const auto [our_end, their_end] =
      std::ranges::mismatch(ours.rbegin(), ours.rend(), theirs.rbegin(), theirs.rend());
  const std::string our_start(ours.begin(), our_end.base());
  if (!layer.starts_with(our_start)) return std::nullopt;
  std::string module = std::string(theirs.begin(), their_end.base());
  module += layer.substr(our_start.size());
  if (rename(module + kDown) != layer + kDown) return std::nullopt;
  return module;
}

PeftAdapter interpret(const std::string& file, const NamedTensors& reading,
                      const PeftConfig& config, const Targets& targets, const Rename& rename) {
  if (reading.modules.empty())
    throw InputError("{} holds no LoRA tensors; export the adapter again", file);
  PeftAdapter adapter{.weights = reading.weights, .ties_tables = config.ties_tables()};
  for (const auto& [layer, module] : reading.modules) {
    if (!adapter.weights.contains(layer + kDown) || !adapter.weights.contains(layer + kUp))
      throw InputError("{} lacks lora_A or lora_B for {}; export the adapter again", file, layer);
    config.require_target(module);
    config.add_layer(adapter.specs, layer, module);
  }
  // PEFT gives a new adapter to each target that the file lacks.
  for (const std::string& layer : targets.layers) {
    if (reading.modules.contains(layer)) continue;
    const std::optional<std::string> module = infer_module(layer, reading.modules, rename);
    if (module && config.targets(*module)) config.add_layer(adapter.specs, layer, *module);
  }
  Spec& first = adapter.specs.begin()->second;
  first.trained_whole = reading.modules_to_save;
  for (const auto& [name, weight] : adapter.weights) {
    // To PEFT, "all" is all of the model, and not only the parts that have adapters.
    if (first.bias == "all" && name.ends_with(".bias") && !adapter.specs.contains(scope_of(name)))
      first.trained_whole.insert(name);
  }
  return adapter;
}

/// PEFT reads a key as a pattern for the end of a name, so one that also ends another is anchored.
std::string pattern_key(const std::string& module, const std::vector<std::string>& all) {
  const bool is_ambiguous = std::ranges::any_of(all, [&](const std::string& other) {
    return other != module && plain_key_matches(module, other);
  });
  return is_ambiguous ? "^" + module : module;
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
  const PeftConfig config(path.parent_path());
  const std::string file = path.string();
  std::vector<Rename> namings{from_base};
  for (const std::string& scope : targets.scopes)
    namings.emplace_back([&scope](const std::string& name) { return in_scope(name, scope); });

  std::vector<std::string> fewest_strays;
  for (const Rename& rename : namings) {
    const NamedTensors reading = read_as(rename, config, stored, targets);
    if (reading.strays.empty()) return interpret(file, reading, config, targets, rename);
    if (fewest_strays.empty() || reading.strays.size() < fewest_strays.size())
      fewest_strays = reading.strays;
  }
  throw InputError("{} has tensors that fit no layer of this model: {}. {}", file,
                   list_some(fewest_strays, 3), advice_on(fewest_strays));
}

void write_peft(const fs::path& folder, PeftAdapter adapter, const std::string& base,
                const Rename& to_base) {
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
  std::vector<std::string> modules;
  for (const auto& [scope, spec] : adapter.specs) {
    adapted.insert(spec.modules.begin(), spec.modules.end());
    std::ranges::transform(spec.modules, std::back_inserter(modules), module_name);
  }
  config["target_modules"] = modules;
  for (const auto& [scope, spec] : adapter.specs) {
    for (const std::string& layer : spec.modules) {
      const std::string key = pattern_key(module_name(layer), modules);
      const int64_t rank = spec.rank_of(layer);
      const double root = std::sqrt(static_cast<double>(rank));
      double alpha = spec.alpha_of(layer);
      if (spec.rslora != first.rslora) alpha *= spec.rslora ? root : 1 / root;
      if (rank != first.rank) config["rank_pattern"][key] = rank;
      if (alpha != first.alpha) config["alpha_pattern"][key] = integer_if_whole(alpha);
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
  write_safetensors(folder / kWeightFile, tensors);
  write_atomically(folder / kPeftConfigFile, dump_json(config, 2) + "\n");
}

}  // namespace shardvox::lora
