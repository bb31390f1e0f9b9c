#include "lora/config.h"

#include <fnmatch.h>

#include <algorithm>

namespace shardvox::lora {
namespace {

constexpr int64_t kDefaultRank = 16;

double default_alpha(int64_t rank) {
  return 2 * static_cast<double>(rank);
}

/// As in PEFT, a target is the end of a layer's name.
std::vector<std::string> layers_of(const char* key, const std::string& target,
                                   const Targets& targets) {
  const std::string head = target.substr(0, target.find('.'));
  const bool scoped = head.size() < target.size() && std::ranges::count(targets.scopes, head) > 0;
  const std::string scope = scoped ? head : targets.scopes.front();
  std::string ending = scoped ? target.substr(head.size() + 1) : target;
  if (ending == "all-linear") ending = "*";

  std::set<std::string> leaves;
  std::vector<std::string> found;
  for (const std::string& layer : targets.layers) {
    if (!layer.starts_with(scope + ".")) continue;
    leaves.insert(layer.substr(layer.rfind('.') + 1));
    if (fnmatch(("*." + ending).c_str(), layer.c_str(), 0) == 0) found.push_back(layer);
  }
  if (found.empty())
    throw InputError("{}: \"{}\" matches no layer of the {}, which has {}", key, target, scope,
                     list_some({leaves.begin(), leaves.end()}));
  return found;
}

void apply_override(const Override& own, const Config& config, const Targets& targets,
                    Specs& specs) {
  bool adapted = false;
  for (const std::string& layer : layers_of("lora.modules", own.match, targets)) {
    const auto spec = specs.find(scope_of(layer));
    if (spec == specs.end() || !spec->second.modules.contains(layer)) continue;
    adapted = true;
    if (own.rank && spec->second.rank_of(layer) != *own.rank) {
      spec->second.ranks[layer] = *own.rank;
      if (!config.alpha) spec->second.alphas[layer] = default_alpha(*own.rank);
    }
    if (own.alpha) spec->second.alphas[layer] = *own.alpha;
  }
  if (!adapted)
    throw InputError(
        "lora.modules: \"{}\" matches no layer that has an adapter; add it to lora.targets",
        own.match);
}

/// Those that PEFT's `bias = "all"` trained outside the adapters' scope.
void drop_lone_biases(Spec& spec) {
  const std::set<std::string> all = spec.trained_whole;
  std::erase_if(spec.trained_whole, [&](const std::string& name) {
    return name.ends_with(".bias") && !all.contains(name.substr(0, name.rfind('.')) + ".weight");
  });
}

/// Any key that describes adapters asks for them on every layer, unless the run starts with some.
std::vector<std::string> new_targets(const Config& config, const Specs& existing) {
  if (config.targets) return *config.targets;
  const bool asked = config.rank || config.alpha || config.dropout || config.init ||
                     config.rslora || config.bias || config.lr_ratio || !config.modules.empty();
  if (asked && existing.empty()) return {"all-linear"};
  return {};
}

}  // namespace

void Override::describe(Settings& settings) {
  settings.add("match", match, "The end of layer names, as in `lora.targets`.");
  settings.add("rank", rank, "The rank of the matched layers' adapters.").between(1, kMaxRank);
  settings.add("alpha", alpha, "The alpha of the matched layers' adapters.").above(0);
}

void Config::describe(Settings& settings) {
  settings
      .add("lora.rank", rank, "The adapters' rank; 16 if another `lora` key is set. 0 adds none.")
      .between(0, kMaxRank);
  settings
      .add("lora.alpha", alpha,
           "An adapter's output is scaled by alpha / rank. By default twice the rank. Adapters "
           "that the "
           "run starts from keep what they have learnt.")
      .above(0);
  settings.add("lora.dropout", dropout, "Dropout on the adapters' input. By default 0.").fraction();
  settings.add("lora.targets", targets,
               "Ends of layer names: `q_proj` in the decoder, `encoder.q_proj` in the encoder. By "
               "default `all-linear`, every projection of the decoder's layers.");
  settings.add("lora.modules", modules,
               "Tables of `match`, `rank` and `alpha`, for layers that differ from the rest.");
  settings.add("lora.rslora", rslora, "rsLoRA: scale by alpha / sqrt(rank).");
  settings.add("lora.lr_ratio", lr_ratio, "LoRA+: B learns this many times as fast as A.").above(0);
  settings
      .add("lora.bias", bias,
           "Also train the biases of adapted layers, or all those of a module that has adapters.")
      .one_of({"none", "lora_only", "all"});
  settings
      .add("lora.init", init,
           "How new adapters start: a random A and a zero B, the weight's leading singular vectors "
           "(PiSSA), or its gradient's (LoRA-GA).")
      .one_of({"default", "pissa", "lora_ga"});
  settings.add("lora.init_steps", init_steps, "LoRA-GA takes the gradient of this many batches.")
      .at_least(1);
  settings
      .add("lora.init_gamma", init_gamma,
           "LoRA-GA's gamma: its factors shrink with the root of it.")
      .above(0);
  settings.add("lora.init_from", init_from,
               "PEFT adapter folders to start from, with their rank, alpha and targets.");
  settings.declare(Effect::input, {"lora.init_from"});
}

Specs plan(const Config& config, const Targets& targets, Specs existing) {
  Specs specs = std::move(existing);
  if (config.rank == 0 && specs.empty()) return specs;
  if (config.targets && config.targets->empty())
    throw InputError("lora.targets is empty; name some layers, or set lora.rank=0");
  for (const std::string& target : new_targets(config, specs)) {
    for (const std::string& layer : layers_of("lora.targets", target, targets))
      specs[scope_of(layer)].modules.insert(layer);
  }
  for (auto& [scope, spec] : specs) {
    if (spec.rank == 0) {
      spec.rank = config.rank.value_or(kDefaultRank);
      spec.alpha = default_alpha(spec.rank);
      spec.init = config.init.value_or(spec.init);
    }
    if (config.init.value_or(spec.init) != spec.init)
      throw InputError(
          "lora.init cannot apply to the adapters that the run starts from; leave it out");
    if (config.rank.value_or(spec.rank) != spec.rank || spec.rank == 0) {
      throw InputError(
          "lora.rank does not fit the adapters that the run starts from; leave it out, or set it "
          "to their rank");
    }
    spec.alpha = config.alpha.value_or(spec.alpha);
    spec.dropout = config.dropout.value_or(spec.dropout);
    spec.rslora = config.rslora.value_or(spec.rslora);
    if (spec.bias == "all" && config.bias.value_or("all") != "all") drop_lone_biases(spec);
    spec.bias = config.bias.value_or(spec.bias);
  }
  for (const Override& own : config.modules) apply_override(own, config, targets, specs);
  return specs;
}

}  // namespace shardvox::lora
