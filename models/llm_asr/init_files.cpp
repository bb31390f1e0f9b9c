#include "models/llm_asr/init_files.h"

#include "engine/base/log.h"
#include "hub/torch_file.h"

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
