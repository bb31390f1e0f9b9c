#include "models/llm_asr/init_files.h"

#include "engine/base/log.h"
#include "engine/base/plural.h"
#include "hub/torch_file.h"
#include "io/unicode.h"

namespace shardvox::asr {
namespace {

/// The rules of all the family's layouts.
Naming known_names(const SpeechLlm& llm) {
  Naming all;
  for (const Layout& layout : llm.family().layouts)
    std::ranges::copy(layout.naming.rules, std::back_inserter(all.rules));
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

/// As the adapters' own files have them. PEFT wraps a model and each adapted layer, and FunASR's
/// factors are bare tensors.
Weights without_adapter_wrappers(const Weights& stored) {
  Weights weights;
  for (const auto& [stored_name, weight] : stored) {
    std::string name = stored_name;
    for (const auto& [wrapped, plain] : {std::pair{"base_model.model.", ""},
                                         {".base_layer.", "."},
                                         {".lora_A.default.", ".lora_A."},
                                         {".lora_B.default.", ".lora_B."}})
      name = io::replace_all(name, wrapped, plain);
    if (name.ends_with(".lora_A") || name.ends_with(".lora_B")) name += ".weight";
    weights[name] = weight;
  }
  return weights;
}

struct Selection {
  Weights weights;  ///< by their names in the model
  std::vector<std::string> skipped;
  std::set<std::string> applied_excludes;
};

Selection select_tensors(const SpeechLlm& llm, const InitFile& file, const Naming& scopes,
                         const Weights& stored) {
  Naming names = known_names(llm);
  std::ranges::copy(llm.family().trainers_naming.rules, std::back_inserter(names.rules));
  Selection selection;
  Weights kept;
  for (const auto& [name, weight] : without_adapter_wrappers(scopes.to_own(stored))) {
    std::vector<std::string> aliases = names.own_names(name);
    bool skips = aliases.empty();
    aliases.push_back(name);
    for (const std::string& pattern : file.excludes) {
      const std::string plain =
          pattern.substr(0, pattern.size() - (pattern.ends_with('.') ? 1 : 0));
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
  selection.weights = llm.projector().tidy(llm.decoder().tidy(names.to_own(kept)));
  return selection;
}

Weights read_stored_tensors(const fs::path& path) {
  if (const auto checkpoint = hub::find_deepspeed_checkpoint(path))
    return hub::read_deepspeed_weights(*checkpoint);
  if (fs::is_directory(path))
    throw InputError(
        "model.init: {} is a folder, but no DeepSpeed checkpoint; give a file of weights in it",
        path.string());
  return hub::read_weight_file(path);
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

Weights read_init_file(const SpeechLlm& llm, const InitFile& file, Activity& activity) {
  if (file.path.text.empty()) throw InputError("model.init: each entry needs a path");
  const Weights stored = read_stored_tensors(hub::local_copy("model.init", file.path, activity));
  if (stored.empty()) throw InputError("model.init: {} holds no tensors", file.path.text);
  const auto [weights, skipped, applied] =
      select_tensors(llm, file, scope_rules(file, stored), stored);
  for (const std::string& pattern : file.excludes) {
    if (!applied.contains(pattern))
      log::warn("model.init: excludes has \"{}\", which matches nothing in {}", pattern,
                file.path.text);
  }
  log::info("model.init: loaded {} from {}, and skipped {}{}{}", count_of(weights.size(), "tensor"),
            file.path.text, skipped.size(), skipped.empty() ? "" : ": ", list_some(skipped, 3));
  return weights;
}

std::optional<hub::AdamState> read_init_optimizer(const SpeechLlm& llm,
                                                  const std::vector<InitFile>& files,
                                                  Activity& activity) {
  const auto has_optimizer = [](const InitFile& file) { return file.optimizer.value_or(false); };
  const auto file = std::ranges::find_if(files, has_optimizer);
  if (file == files.end()) return std::nullopt;
  if (std::ranges::count_if(files, has_optimizer) > 1)
    throw InputError("model.init: only one entry can have `optimizer`");
  const std::optional<fs::path> checkpoint =
      hub::find_deepspeed_checkpoint(hub::local_copy("model.init", file->path, activity));
  if (!checkpoint)
    throw InputError(
        "model.init: `optimizer` needs a DeepSpeed checkpoint's folder, and {} is none",
        file->path.text);

  const Naming scopes = scope_rules(*file, hub::read_deepspeed_weights(*checkpoint));
  hub::AdamState adam = hub::read_deepspeed_optimizer(*checkpoint);
  const Weights means = select_tensors(llm, *file, scopes, adam.means).weights;
  adam.means = means;
  adam.variances = select_tensors(llm, *file, scopes, adam.variances).weights;
  match_trainable(llm.model(), *file, adam.means);
  match_trainable(llm.model(), *file, adam.variances);
  std::vector<std::string> frozen;
  for (const auto& [name, mean] : means) {
    if (!adam.means.contains(name)) frozen.push_back(name);
  }
  if (!frozen.empty())
    log::warn("{} trained parameters that are frozen here: {}", file->path.text,
              list_some(frozen, 4));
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
