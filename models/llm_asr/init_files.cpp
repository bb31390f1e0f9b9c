#include "models/llm_asr/init_files.h"

#include "engine/base/log.h"
#include "hub/torch_file.h"

namespace shardvox::asr {
namespace {

/// The rules of a whole model's layouts. A composed model has none that could not fit any name.
Naming known_names(const SpeechLlm& llm) {
  const Family& family = llm.family();
  Naming all;
  if (family.bases.size() > 1) return all;
  for (const Naming& each : {family.bases.front().naming, transformers_naming(),
                             family.funasr_naming.value_or(Naming())})
    all.rules.insert(all.rules.end(), each.rules.begin(), each.rules.end());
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
    if (theirs.starts_with("module.")) theirs.erase(0, 7);  // the reader has removed it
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

}  // namespace

std::string own_name(const SpeechLlm& llm, const std::string& stored) {
  const std::vector<std::string> names = known_names(llm).own_names(stored);
  return names.size() == 1 ? names.front() : stored;
}

Weights read_init_file(const SpeechLlm& llm, const InitFile& file, Activity& activity) {
  if (file.path.text.empty()) throw InputError("model.init: each entry needs a path");
  const Weights stored = hub::read_weight_file(hub::local_copy("model.init", file.path, activity));
  if (stored.empty()) throw InputError("model.init: {} holds no tensors", file.path.text);
  const Naming layouts = known_names(llm);
  Weights mapped = scope_rules(file, stored).to_own(stored);
  std::vector<std::string> skipped;
  std::set<std::string> applied;
  std::erase_if(mapped, [&](const auto& entry) {
    std::vector<std::string> names = layouts.own_names(entry.first);
    bool skips = names.empty();
    names.push_back(entry.first);
    for (const std::string& pattern : file.excludes) {
      const std::string plain =
          pattern.substr(0, pattern.size() - (pattern.ends_with('.') ? 1 : 0));
      if (std::ranges::none_of(names,
                               [&](const std::string& name) { return nn::matches(plain, name); }))
        continue;
      applied.insert(pattern);
      skips = true;
    }
    if (skips) skipped.push_back(entry.first);
    return skips;
  });
  for (const std::string& pattern : file.excludes) {
    if (!applied.contains(pattern))
      log::warn("model.init: excludes has \"{}\", which matches nothing in {}", pattern,
                file.path.text);
  }
  Weights weights = llm.decoder().tidy(layouts.to_own(mapped));
  log::info("model.init: loaded {} tensors from {}, and skipped {}{}{}", weights.size(),
            file.path.text, skipped.size(), skipped.empty() ? "" : ": ", list_some(skipped, 3));
  return weights;
}

void apply_initializer(nn::Model& model, const std::string& kind) {
  if (kind == "pytorch") return;
  for (nn::Parameter& parameter : model.parameters()) {
    Weight& source = parameter.source;
    if (parameter.adapter || source.origin != "random") continue;
    const Shape shape = source.shape;
    if (shape.size() < 2) {
      source = constant_weight(shape, 0);
      continue;
    }
    const auto count = static_cast<double>(element_count(shape));
    const double fans = count / static_cast<double>(shape[0]) +
                        (kind.starts_with("xavier") ? count / static_cast<double>(shape[1]) : 0);
    source = kind.ends_with("normal")
                 ? normal_weight(shape, std::sqrt(2 / fans), model.seed(), parameter.name)
                 : model.random(parameter.name, shape, std::sqrt(6 / fans));
  }
}

}  // namespace shardvox::asr
