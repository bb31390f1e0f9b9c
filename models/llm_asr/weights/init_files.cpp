#include "models/llm_asr/weights/init_files.h"

#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"
#include "formats/pytorch/torch_file.h"
#include "lora/peft_config.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {
namespace {

constexpr std::string_view kPeftWrapper = "base_model.model.";

/// The rules of all the family's layouts.
Naming known_names(const SpeechLlm& llm) {
  Naming all;
  for (const StoredFormat& layout : llm.family().layouts)
    std::ranges::copy(layout.naming.rules, std::back_inserter(all.rules));
  return all;
}

/// Those, and then the rules for other trainers' files.
Naming names_in_files(const SpeechLlm& llm) {
  Naming all = known_names(llm);
  std::ranges::copy(llm.family().trainers_naming.rules, std::back_inserter(all.rules));
  return all;
}

Naming scope_rules(const InitFile& file, const Weights& stored) {
  Naming naming;
  const std::vector<std::string>& pairs = file.scope_map.pairs;
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    const auto dotted = [](const std::string& start) {
      return start.empty() || start.ends_with('.') ? start : start + ".";
    };
    std::string theirs = dotted(pairs[i]);
    constexpr std::string_view kWrapper = "module.";  // which the reader has removed
    if (theirs.starts_with(kWrapper)) theirs.erase(0, kWrapper.size());
    const auto found = stored.lower_bound(theirs);
    if (found == stored.end() || !found->first.starts_with(theirs))
      throw InputError("model.init: no name in {} starts with \"{}\"; its first is {}",
                       file.path.text, theirs, stored.begin()->first);
    naming.rules.push_back({theirs, {dotted(pairs[i + 1])}});
  }
  std::ranges::stable_sort(naming.rules, std::greater{},
                           [](const Naming::Rule& rule) { return rule.stored.size(); });
  return naming;
}

/// A tensor that scope_map moves replaces one that had its new name, as in FunASR.
Weights apply_scope_map(const Naming& scopes, const Weights& stored) {
  Weights moved;
  Weights unmoved;
  for (const auto& entry : stored)
    (scopes.own_names(entry.first).front() == entry.first ? unmoved : moved).insert(entry);
  Weights weights = scopes.to_own(moved);
  weights.merge(unmoved);
  return weights;
}

/// As the adapters' own files have them. PEFT wraps a model and each adapted layer, and FunASR's
/// factors are bare tensors.
Weights without_adapter_wrappers(const Weights& stored) {
  Weights weights;
  for (const auto& [stored_name, weight] : stored) {
    std::string name = stored_name;
    for (const auto& [wrapped, plain] : {std::pair{kPeftWrapper, ""},
                                         {".base_layer.", "."},
                                         {".lora_A.default.", ".lora_A."},
                                         {".lora_B.default.", ".lora_B."}})
      name = replace_all(name, wrapped, plain);
    if (name.ends_with(".lora_A") || name.ends_with(".lora_B")) name += ".weight";
    weights[name] = weight;
  }
  return weights;
}

std::string without_last_dot(const std::string& pattern) {
  return pattern.substr(0, pattern.size() - (pattern.ends_with('.') ? 1 : 0));
}

struct Selection {
  Weights weights;  ///< by their names in the model
  std::vector<std::string> skipped;
  std::set<std::string> applied_excludes;
  std::function<bool()> has_own_head;  ///< it reads both tables
};

Selection select_tensors(const SpeechLlm& llm, const InitFile& file, const Naming& scopes,
                         const Weights& stored) {
  const Naming names = names_in_files(llm);
  Selection selection;
  Weights kept;
  for (const auto& [name, weight] : without_adapter_wrappers(apply_scope_map(scopes, stored))) {
    std::vector<std::string> aliases = names.own_names(name);
    bool skips = aliases.empty();
    aliases.push_back(name);
    for (const std::string& pattern : file.excludes) {
      const std::string plain = without_last_dot(pattern);
      const auto excludes = [&](const std::string& alias) { return nn::matches(plain, alias); };
      if (std::ranges::none_of(aliases, excludes)) continue;
      selection.applied_excludes.insert(pattern);
      skips = true;
    }
    if (skips) {
      selection.skipped.push_back(name);
    } else {
      kept[name] = weight;
    }
  }
  selection.has_own_head = [&llm, own = names.to_own(kept)] {
    return llm.decoder().tables().has_own_head(own);
  };
  selection.weights = llm.projector().tidy(llm.decoder().tidy(names.to_own(kept)));
  return selection;
}

/// Whether `pattern` names a part that the model has or that its family drops. A recipe may exclude
/// such a part from a file that happens to lack it.
bool names_a_part(const SpeechLlm& llm, const std::string& pattern) {
  const std::string plain = without_last_dot(pattern);
  const Naming names = names_in_files(llm);
  const auto is_named = [&](const Naming::Rule& rule) {
    return nn::matches(plain, without_last_dot(rule.stored));
  };
  const std::vector<std::string> starts = names.own_names(plain + ".");
  const auto is_covered = [&](const nn::Parameter& parameter) {
    return nn::matches(plain, parameter.name) ||
           nn::matches(without_last_dot(starts.front()), parameter.name);
  };
  return starts.empty() || std::ranges::any_of(names.rules, is_named) ||
         std::ranges::any_of(llm.model().parameters(), is_covered);
}

/// What a mistyped pattern was meant to keep out would be loaded.
void check_excludes(const SpeechLlm& llm, const std::vector<InitFile>& files,
                    const std::set<std::string>& applied, const std::set<std::string>& prefixes) {
  for (const InitFile& file : files) {
    for (const std::string& pattern : file.excludes) {
      if (applied.contains(pattern) || names_a_part(llm, pattern)) continue;
      throw InputError(
          "model.init: excludes has \"{}\", which matches nothing in {} or in the model; did you "
          "mean \"{}\"? If not, remove it",
          pattern, file.path.text, nearest(pattern, {prefixes.begin(), prefixes.end()}));
    }
  }
}

void add_prefixes(const Weights& weights, std::set<std::string>& prefixes) {
  for (const auto& [name, weight] : weights) {
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      prefixes.insert(name.substr(0, dot));
  }
}

/// PEFT's name for each of our layers whose factors are loaded from the file.
std::map<std::string, std::string> adapted_modules(const SpeechLlm& llm, const InitFile& file,
                                                   const Naming& scopes, const Weights& stored) {
  std::map<std::string, std::string> modules;
  for (const auto& [stored_name, weight] : stored) {
    const std::size_t end = stored_name.find(".lora_B");
    if (end == std::string::npos) continue;
    const std::size_t wrapper = stored_name.find(kPeftWrapper);
    const std::size_t start = wrapper < end ? wrapper + kPeftWrapper.size() : 0;
    const Selection alone = select_tensors(llm, file, scopes, {{stored_name, weight}});
    for (const auto& entry : alone.weights) {
      if (entry.first.ends_with(lora::kUp))
        modules[entry.first.substr(0, entry.first.rfind(lora::kUp))] =
            stored_name.substr(start, end - start);
    }
  }
  return modules;
}

/// From the model.json or the adapter_config.json that lies with a file of weights. transformers'
/// Trainer puts the latter beside a DeepSpeed checkpoint's folder.
lora::Specs recorded_adapters(const fs::path& path,
                              const std::map<std::string, std::string>& modules) {
  if (modules.empty()) return {};
  const std::optional<fs::path> checkpoint = formats::find_deepspeed_checkpoint(path);
  const fs::path folder =
      checkpoint ? fs::canonical(*checkpoint).parent_path() : path.parent_path();
  lora::Specs specs;
  if (fs::exists(folder / lora::kPeftConfigFile)) {
    const lora::PeftConfig config(folder);
    for (const auto& [layer, module] : modules) config.add_layer(specs, layer, module);
  } else if (Description::find(folder) == folder) {
    specs = Description::read(folder).adapters;
    for (auto& [scope, spec] : specs)
      std::erase_if(spec.modules, [&](const auto& layer) { return !modules.contains(layer); });
    std::erase_if(specs, [](const auto& entry) { return entry.second.modules.empty(); });
  }
  return specs;
}

Weights read_stored_tensors(const fs::path& path) {
  if (const auto checkpoint = formats::find_deepspeed_checkpoint(path))
    return formats::read_deepspeed_weights(*checkpoint);
  if (fs::is_directory(path))
    throw InputError(
        "model.init: {} is a folder, but no DeepSpeed checkpoint; give a file of weights in it",
        path.string());
  return formats::read_weight_file(path);
}

/// Leaves only the moments of parameters that train.
void match_trainable(const nn::Model& model, const InitFile& file, Weights& moments) {
  std::vector<std::string> missing;
  Weights matched;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (!parameter.trainable) continue;
    const auto found = moments.find(parameter.name);
    if (found != moments.end() && found->second.shape == parameter.source.shape) {
      matched.insert(*found);
    } else if (std::ranges::count(missing, parameter.name) == 0) {
      missing.push_back(parameter.name);
    }
  }
  if (!missing.empty())
    throw InputError(
        "model.init: {} has no optimizer state for {}. Train what that run did, or leave out "
        "`optimizer` to start from its weights alone",
        file.path.text, list_some(missing, 4));
  moments = std::move(matched);
}

}  // namespace

std::string own_name(const SpeechLlm& llm, const std::string& stored) {
  const std::vector<std::string> names = known_names(llm).own_names(stored);
  return names.size() == 1 ? names.front() : stored;
}

bool has_started_from(const SpeechLlm& llm, const Weights& weights) {
  return llm.starting_files().contains(sample_checksum(weights));
}

std::vector<StartingWeights> read_init_files(const SpeechLlm& llm,
                                             const std::vector<InitFile>& files) {
  std::vector<StartingWeights> all;
  std::set<std::string> applied_excludes;
  std::set<std::string> prefixes;
  for (const InitFile& file : files) {
    const std::string& name = file.path.text;
    if (name.empty()) throw InputError("model.init: each entry needs a path");
    const fs::path path = hub::local_copy("model.init", file.path);
    const Weights stored = read_stored_tensors(path);
    if (stored.empty()) throw InputError("model.init: {} holds no tensors", name);
    const Naming scopes = scope_rules(file, stored);
    auto [weights, skipped, applied, has_own_head] = select_tensors(llm, file, scopes, stored);
    if (!llm.architecture().untie_head.has_value() && has_own_head())
      throw InputError(
          "model.init: {} has an output layer that differs from its embedding, and the model ties "
          "the two. Set model.untie_head to true to use it, or to false to drop it",
          name);
    applied_excludes.merge(applied);
    add_prefixes(stored, prefixes);
    add_prefixes(weights, prefixes);
    const bool has_optimizer = file.optimizer.value_or(false);
    if (has_started_from(llm, weights)) {
      if (has_optimizer)
        throw InputError(
            "model.init: model.from has trained on from {} already, so that optimizer's state is "
            "out of date; leave out `optimizer`",
            name);
      log::info("model.init: model.from started from {}, so it is not loaded again", name);
      continue;
    }
    log::info("model.init: loaded {} from {}, and skipped {}{}{}",
              count_of(weights.size(), "tensor"), name, skipped.size(), skipped.empty() ? "" : ": ",
              list_some(skipped, 3));
    all.push_back({.name = name,
                   .weights = std::move(weights),
                   .adapters = recorded_adapters(path, adapted_modules(llm, file, scopes, stored)),
                   .has_optimizer = has_optimizer});
  }
  check_excludes(llm, files, applied_excludes, prefixes);
  return all;
}

std::optional<formats::AdamState> read_init_optimizer(const SpeechLlm& llm,
                                                      const std::vector<InitFile>& files) {
  const auto has_optimizer = [](const InitFile& file) { return file.optimizer.value_or(false); };
  const auto file = std::ranges::find_if(files, has_optimizer);
  if (file == files.end()) return std::nullopt;
  if (std::ranges::count_if(files, has_optimizer) > 1)
    throw InputError("model.init: only one entry can have `optimizer`");
  const std::optional<fs::path> checkpoint =
      formats::find_deepspeed_checkpoint(hub::local_copy("model.init", file->path));
  if (!checkpoint)
    throw InputError(
        "model.init: `optimizer` needs a DeepSpeed checkpoint's folder, and {} is none",
        file->path.text);

  const Naming scopes = scope_rules(*file, formats::read_deepspeed_weights(*checkpoint));
  formats::AdamState adam = formats::read_deepspeed_optimizer(*checkpoint);
  const Weights means = select_tensors(llm, *file, scopes, adam.means).weights;
  adam.means = means;
  adam.variances = select_tensors(llm, *file, scopes, adam.variances).weights;
  match_trainable(llm.model(), *file, adam.means);
  match_trainable(llm.model(), *file, adam.variances);
  std::vector<std::string> frozen;
  for (const auto& [name, mean] : means) {
    // Whisper's are fixed sinusoids, which some trainers leave trainable by oversight.
    const bool is_fixed = name == "encoder.embed_positions.weight";
    if (!adam.means.contains(name) && !is_fixed) frozen.push_back(name);
  }
  if (!frozen.empty())
    throw InputError(
        "model.init: {} trained parameters that are frozen here: {}. Shorten model.freeze, or "
        "leave out `optimizer` to start from its weights alone",
        file->path.text, list_some(frozen, 4));
  log::info("model.init: took the optimizer's state after step {} from {}", adam.steps,
            checkpoint->string());
  return adam;
}

void apply_initializer(nn::Model& model, const std::string& kind) {
  if (kind == "pytorch") return;
  for (nn::Parameter& parameter : model.parameters()) {
    Weight& source = parameter.source;
    if (parameter.adapter || !source.is_random) continue;
    const Shape shape = source.shape;
    if (shape.size() < 2) {
      source = constant_weight(shape, 0);
      continue;
    }
    const auto count = static_cast<double>(element_count(shape));
    const double fan_in = count / static_cast<double>(shape[0]);
    const double fan_out = count / static_cast<double>(shape[1]);
    const double fans = kind.starts_with("xavier") ? fan_in + fan_out : fan_in;
    // Both have a variance of 2 / fans, which a uniform's bound squared is three times.
    source = kind.ends_with("normal")
                 ? normal_weight(shape, std::sqrt(2 / fans), model.seed(), parameter.name)
                 : model.random(parameter.name, shape, std::sqrt(3 * 2 / fans));
  }
}

}  // namespace shardvox::asr
