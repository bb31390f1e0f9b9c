#include "engine/train/identity.h"

#include "engine/base/hash.h"

namespace shardvox::train {
namespace {

std::string shown(const Json& value) {
  constexpr std::size_t kLongest = 80;
  return value.is_null() ? "unset" : fmt::format("{:.{}}", dump_json(value), kLongest);
}

/// Whether the validations along a run decide where it ends, or which checkpoints are its result.
/// With `auto` they only add candidates, which are compared at the end.
bool selects_by_validation(const Json& settings) {
  const std::string final = settings.value("checkpoint.final", "last");
  return final == "best" || final == "average" || settings.value("valid.patience", 0) > 0;
}

/// Whether a run with that patience could have stopped before one with the earlier patience did.
bool is_less_patient(const Json& before, const Json& now) {
  return now > 0 && (before == 0 || now < before);
}

}  // namespace

std::vector<Invariant> gather_invariants(const Task& task, zero::Engine& engine, comm::Job& job) {
  using Checksums = std::map<std::string, std::uint64_t>;
  Checksums sums;
  for (const std::string& text : job.all_gather(dump_json(engine.state().frozen_checksums()))) {
    for (const auto& [module, sum] : Json::parse(text).get<Checksums>()) sums[module] += sum;
  }
  std::vector<Invariant> invariants = task.invariants();
  for (const auto& [module, sum] : sums) {
    invariants.push_back({.id = "frozen_weights." + module,
                          .label = "the frozen weights of the " + module,
                          .value = to_hex(sum)});
  }
  return invariants;
}

Identity to_identity(const std::vector<Invariant>& invariants) {
  Identity identity;
  for (const Invariant& invariant : invariants) {
    const bool says_nothing = invariant.value.empty() && invariant.when_absent.empty();
    if (!says_nothing) identity[invariant.id] = invariant.value;
  }
  return identity;
}

std::vector<Change> changed_since(Identity stored, const std::vector<Invariant>& invariants) {
  std::vector<Change> changes;
  for (const Invariant& invariant : invariants) {
    const auto entry = stored.extract(invariant.id);
    const std::string before = entry ? entry.mapped() : invariant.when_absent;
    if (before != invariant.value)
      changes.push_back({invariant.label.empty() ? invariant.id : invariant.label, invariant.effect,
                         invariant.is_fixed});
  }
  // What is left held then and does not now, such as the weights of a module that was frozen.
  for (const auto& [id, value] : stored) changes.push_back({id, Effect::result});
  std::ranges::sort(changes, {}, &Change::what);
  return changes;
}

Comparison::Comparison(const JsonObject& stored, const std::vector<Invariant>& invariants,
                       const Settings& settings, bool is_finished)
    : changes_(changed_since(stored.get<Identity>("identity"), invariants)) {
  const Json& before = stored.at("settings");
  const Json now = settings.to_json();
  const auto scales_loss = [](const Json& all) {
    return all.value("train.precision", "") == "fp16";
  };
  const bool keeps_scaling_loss = scales_loss(before) && scales_loss(now);
  for (const Settings::Key& key : settings.keys()) {
    const Json was = key.value_in(before);
    const Json is = Json::parse(dump_json(key.write()));  // as it would be stored
    if (was == is) continue;
    differing_.insert(key.name);
    if (key.name.starts_with("fp16.") && !keeps_scaling_loss) continue;

    const std::string values = fmt::format(" (from {} to {})", shown(was), shown(is));
    const bool may_hold_a_path = values.find('/') != std::string::npos;
    const std::string what = may_hold_a_path ? key.name : key.name + values;
    if (key.effect == Effect::result || key.effect == Effect::validation) {
      changes_.push_back({what, key.effect});
    } else if (key.name == "valid.patience" && is_finished && is_less_patient(was, is)) {
      changes_.push_back({what, Effect::result});
    } else if (key.effect == Effect::input || key.effect == Effect::resolved) {
      likely_causes_.push_back(key.name);
    }
  }
  // A run that only reports its scores may score otherwise from here on.
  if (!is_finished && !selects_by_validation(before) && !selects_by_validation(now))
    std::erase_if(changes_, [](const Change& each) { return each.effect == Effect::validation; });
}

bool Comparison::changes_training() const {
  return std::ranges::count(changes_, Effect::result, &Change::effect) > 0;
}

std::string Comparison::describe() const {
  std::vector<std::string> names;
  std::ranges::transform(changes_, std::back_inserter(names), &Change::what);
  std::string text = list_some(names) + " changed";
  std::vector<std::string> causes = likely_causes_;
  std::erase_if(causes,
                [&](const std::string& key) { return text.find(key) != std::string::npos; });
  if (!causes.empty()) text += fmt::format(", with {},", list_some(causes));
  return text;
}

}  // namespace shardvox::train
