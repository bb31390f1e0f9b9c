#include "engine/train/progress.h"

#include <set>

#include "engine/base/hash.h"
#include "engine/base/log.h"

namespace shardvox::train {
namespace {

/// The keys whose values differ between two objects.
std::vector<std::string> differences(const Json& before, const Json& now) {
  std::set<std::string> keys;
  for (const Json* side : {&before, &now}) {
    for (const auto& item : side->items()) {
      if (before.value(item.key(), Json()) != now.value(item.key(), Json()))
        keys.insert(item.key());
    }
  }
  return {keys.begin(), keys.end()};
}

constexpr std::string_view kFrozenLabel = "the frozen weights of the ";

Invariant frozen_weights(const std::string& module, const std::string& checksum) {
  const std::string label = std::string(kFrozenLabel) + module;
  return {.id = "frozen_weights." + module, .label = label, .value = checksum, .former_id = label};
}

std::vector<Invariant> to_invariants(const Identity& identity) {
  std::vector<Invariant> invariants;
  for (const auto& [id, value] : identity) {
    invariants.push_back(id.starts_with(kFrozenLabel)
                             ? frozen_weights(id.substr(kFrozenLabel.size()), value)
                             : Invariant{.id = id, .value = value});
  }
  return invariants;
}

}  // namespace

std::vector<Invariant> gather_invariants(const Task& task, zero::Engine& engine, comm::Job& job) {
  using Checksums = std::map<std::string, std::uint64_t>;
  Checksums sums;
  for (const std::string& text : job.all_gather(dump_json(engine.state().frozen_checksums()))) {
    for (const auto& [module, sum] : Json::parse(text).get<Checksums>()) sums[module] += sum;
  }
  std::vector<Invariant> invariants = task.invariants();
  std::ranges::copy(to_invariants(task.identity()), std::back_inserter(invariants));
  for (const auto& [module, sum] : sums) invariants.push_back(frozen_weights(module, to_hex(sum)));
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

std::vector<std::string> changed_since(Identity stored, const std::vector<Invariant>& invariants) {
  std::vector<std::string> labels;
  for (const Invariant& invariant : invariants) {
    auto entry = stored.extract(invariant.id);
    if (!entry) entry = stored.extract(invariant.former_id);
    const std::string before = entry ? entry.mapped() : invariant.when_absent;
    if (before != invariant.value)
      labels.push_back(invariant.label.empty() ? invariant.id : invariant.label);
  }
  // What is left held then and does not now, such as the weights of a module that was frozen.
  for (const auto& [id, value] : stored) labels.push_back(id);
  std::ranges::sort(labels);
  return labels;
}

Identity identify(const Task& task, zero::Engine& engine, comm::Job& job) {
  Identity identity;
  for (const Invariant& invariant : gather_invariants(task, engine, job))
    identity[invariant.former_id.empty() ? invariant.id : invariant.former_id] = invariant.value;
  return identity;
}

void restore_weights(nn::Model& model, const checkpoint::Checkpoint& from, const Terms& terms) {
  const Weights trained = from.read(checkpoint::kMean);
  Json before = Json::object();
  Json now = Json::object();
  for (const auto& [name, weight] : trained) before[name] = weight.shape;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.trainable) now[parameter.name] = parameter.source.shape;
  }
  if (before != now) {
    throw InputError(
        "{} trained other parameters than this config does ({}). Restore the config, or {}",
        from.folder().string(), list_some(differences(before, now), 3),
        terms.to_start_from_a_result);
  }
  // Frozen weights keep their sources, which outlast any checkpoint. Those that Task::initialise()
  // computed have none, and are copied.
  const Weights stored = from.read(checkpoint::kWeight);
  Weights weights;
  for (const nn::Parameter& parameter : model.parameters()) {
    const auto found = stored.find(parameter.name);
    if (found == stored.end()) continue;
    if (parameter.trainable) {
      weights.insert(*found);
    } else if (parameter.adapter && parameter.origin == nn::Parameter::Origin::initial) {
      weights[parameter.name] = memory_weight(found->second.shape, found->second.load());
    }
  }
  model.load(weights, nn::Parameter::Origin::loaded);
}

Progress restore_progress(const checkpoint::Checkpoint& from, const Identity& identity,
                          const Json& settings, const Config& config) {
  return restore_progress(from, to_invariants(identity), settings, config, {});
}

Progress restore_progress(const checkpoint::Checkpoint& from,
                          const std::vector<Invariant>& invariants, const Json& settings,
                          const Config& config, const Terms& terms) {
  using OnChange = checkpoint::Config::OnChange;
  auto progress = from.index().get<Progress>("progress");
  const auto stored = from.index().get<Identity>("identity");
  if (const auto changed = changed_since(stored, invariants); !changed.empty()) {
    const std::string what =
        fmt::format("{} changed since {} was saved", list_some(changed), from.folder().string());
    if (config.checkpoint.on_change == OnChange::stop) {
      throw InputError(
          "{}. Undo that, choose another output_dir, or set checkpoint.on_change to keep_position "
          "or restart_data",
          what);
    }
    log::warn("{}", what);
    if (config.checkpoint.on_change == OnChange::restart_data) progress.position = {};
  }
  const Json& before = from.index().at("settings");
  const std::vector<std::string> changed = differences(before, settings);
  if (!changed.empty())
    log::info("settings that differ from the checkpoint's: {}", list_some(changed));
  const auto differs = [&](const std::string& key) { return std::ranges::count(changed, key) > 0; };
  if (differs("train.precision") || differs("fp16.loss_scale"))
    progress.scaler = optim::LossScaler::start(config.fp16);
  if (differs("checkpoint.best_by") || differs(terms.validation_key))
    progress.validations_since_best = 0;
  return progress;
}

Json stored_shapes(const nn::Model& model) {
  Json shapes = Json::object();
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.stored()) shapes[parameter.name] = parameter.source.shape;
  }
  return shapes;
}

Weights stored_pieces(const zero::State& state) {
  return stored_pieces(state.saved_pieces());
}

Weights stored_pieces(const std::vector<zero::SavedPiece>& saved) {
  Weights pieces;
  for (const zero::SavedPiece& piece : saved) {
    const auto name = [&](const char* kind) {
      return checkpoint::piece_name(kind, piece.name, piece.first);
    };
    pieces[name(checkpoint::kWeight)] = piece.weight;
    if (piece.mean) pieces[name(checkpoint::kMean)] = *piece.mean;
    if (piece.variance) pieces[name(checkpoint::kVariance)] = *piece.variance;
  }
  return pieces;
}

}  // namespace shardvox::train
