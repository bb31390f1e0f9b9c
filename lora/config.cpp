#include "lora/config.h"

#include <fnmatch.h>

#include <algorithm>

namespace shardvox::lora {
namespace {

constexpr int64_t kDefaultRank = 16;

/// As in PEFT, a target is the end of a layer's name.
void add_target(const std::string& target, const Targets& targets, Specs& specs) {
  const std::string head = target.substr(0, target.find('.'));
  const bool scoped = head.size() < target.size() && std::ranges::count(targets.scopes, head) > 0;
  const std::string scope = scoped ? head : targets.scopes.front();
  std::string ending = scoped ? target.substr(head.size() + 1) : target;
  if (ending == "all-linear") ending = "*";

  std::set<std::string> leaves;
  bool found = false;
  for (const std::string& layer : targets.layers) {
    if (!layer.starts_with(scope + ".")) continue;
    leaves.insert(layer.substr(layer.rfind('.') + 1));
    if (fnmatch(("*." + ending).c_str(), layer.c_str(), 0) != 0) continue;
    specs[scope].modules.insert(layer);
    found = true;
  }
  if (!found)
    throw InputError("lora.targets: \"{}\" matches no layer of the {}, which has {}", target, scope,
                     list_some({leaves.begin(), leaves.end()}));
}

}  // namespace

void Config::describe(Settings& settings) {
  settings
      .add("lora.rank", rank, "The adapters' rank; 16 if another `lora` key is set. 0 adds none.")
      .between(0, 65536);
  settings
      .add("lora.alpha", alpha,
           "Their output is scaled by alpha / rank. By default twice the rank.")
      .above(0);
  settings.add("lora.dropout", dropout, "Dropout on their input. By default 0.").fraction();
  settings.add("lora.targets", targets,
               "Ends of layer names: `q_proj` in the decoder, `encoder.q_proj` in the encoder. By "
               "default `all-linear`, every projection of the decoder's layers.");
  settings
      .add("lora.init", init,
           "How new adapters start: `default` is a random A and a zero B, as in PEFT.")
      .one_of({"default"});
  settings.add("lora.init_from", init_from,
               "PEFT adapter folders to start from, with their rank, alpha and targets.");
}

Specs plan(const Config& config, const Targets& targets, Specs existing) {
  Specs specs = std::move(existing);
  if (config.rank == 0 && specs.empty()) return specs;
  if (config.targets) {
    if (config.targets->empty())
      throw InputError("lora.targets is empty; name some layers, or set lora.rank=0");
    for (const std::string& target : *config.targets) add_target(target, targets, specs);
  } else if (specs.empty() && (config.rank || config.alpha || config.dropout || config.init)) {
    add_target("all-linear", targets, specs);
  }
  for (auto& [scope, spec] : specs) {
    if (spec.rank == 0) {
      spec.rank = config.rank.value_or(kDefaultRank);
      spec.alpha = 2 * static_cast<double>(spec.rank);
    }
    if (config.rank.value_or(spec.rank) != spec.rank || spec.rank == 0) {
      throw InputError(
          "lora.rank does not fit the adapters that the run starts from; leave it out, or set it "
          "to their rank");
    }
    spec.alpha = config.alpha.value_or(spec.alpha);
    spec.dropout = config.dropout.value_or(spec.dropout);
  }
  return specs;
}

}  // namespace shardvox::lora
