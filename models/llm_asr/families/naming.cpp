#include "models/llm_asr/families/naming.h"

#include "engine/base/error.h"

namespace shardvox::asr {

bool have_equal_values(const Weight& one, const Weight& other) {
  if (one.shape != other.shape) return false;
  bool equal = true;
  std::vector<float> others;
  one.stream(0, element_count(one.shape), [&](int64_t first, std::span<const float> values) {
    others.resize(values.size());
    other.read(first, others);
    if (!std::ranges::equal(values, others)) equal = false;
  });
  return equal;
}

std::vector<std::string> Naming::own_names(const std::string& stored) const {
  for (const Rule& rule : rules) {
    if (!stored.starts_with(rule.stored)) continue;
    std::vector<std::string> names = rule.own;
    for (std::string& name : names) name += stored.substr(rule.stored.size());
    return names;
  }
  return {stored};
}

std::string Naming::stored_name(const std::string& own) const {
  for (const Rule& rule : rules) {
    for (const std::string& start : rule.own) {
      if (own.starts_with(start)) return rule.stored + own.substr(start.size());
    }
  }
  return own;
}

Weights Naming::to_own(const Weights& stored) const {
  Weights weights;
  std::map<std::string, std::string> stored_names;
  for (const auto& [name, weight] : stored) {
    const std::vector<std::string> names = own_names(name);
    const int64_t parts = std::ssize(names);
    if (parts > 1 && (weight.shape.empty() || weight.shape.front() % parts != 0))
      throw InputError("{}: {} is {}, which is not {} equal parts", weight.origin, name,
                       to_string(weight.shape), parts);
    for (int64_t i = 0; i < parts; ++i) {
      const Weight part = parts == 1 ? weight
                                     : slice_rows(weight, i * weight.shape.front() / parts,
                                                  weight.shape.front() / parts);
      const auto [earlier, is_first] = stored_names.emplace(names[i], name);
      if (!is_first && !have_equal_values(weights.at(names[i]), part))
        throw InputError(
            "{}: {} and {} both stand for {}, and they differ. Remove one, or in model.init skip "
            "it with excludes",
            weight.origin, earlier->second, name, names[i]);
      weights[names[i]] = part;
    }
  }
  return weights;
}

Weights Naming::to_stored(const Weights& own) const {
  Weights weights;
  for (const auto& entry : own) {
    const std::string name = stored_name(entry.first);
    std::vector<Weight> parts;
    for (const std::string& part : own_names(name)) parts.push_back(own.at(part));
    weights[name] = join_rows(parts);
  }
  return weights;
}

}  // namespace shardvox::asr
