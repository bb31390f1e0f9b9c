#include "models/llm_asr/families/naming.h"

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace shardvox::asr {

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
  for (const auto& [name, weight] : stored) {
    const std::vector<std::string> names = own_names(name);
    const int64_t parts = std::ssize(names);
    if (parts > 1 && (weight.shape.empty() || weight.shape.front() % parts != 0))
      throw InputError("{}: {} is {}, which is not {} equal parts", weight.origin, name,
                       to_string(weight.shape), parts);
    for (int64_t i = 0; i < parts; ++i) {
      if (weights.contains(names[i]))
        log::warn("{} has two tensors for {}, and only {} is used", weight.origin, names[i], name);
      weights[names[i]] = parts == 1 ? weight
                                     : slice_rows(weight, i * weight.shape.front() / parts,
                                                  weight.shape.front() / parts);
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
