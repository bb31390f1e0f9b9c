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

}  // namespace

Identity identify(const Task& task, zero::Engine& engine, comm::Job& job) {
  using Checksums = std::map<std::string, std::uint64_t>;
  Checksums sums;
  for (const std::string& text : job.all_gather(dump_json(engine.state().frozen_checksums()))) {
    for (const auto& [module, sum] : Json::parse(text).get<Checksums>()) sums[module] += sum;
  }
  Identity identity = task.identity();
  for (const auto& [module, sum] : sums)
    identity["the frozen weights of the " + module] = to_hex(sum);
  return identity;
}

void restore_weights(nn::Model& model, const checkpoint::Checkpoint& from) {
  const Weights trained = from.read(checkpoint::kMean);
  Json before = Json::object();
  Json now = Json::object();
  for (const auto& [name, weight] : trained) before[name] = weight.shape;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.trainable) now[parameter.name] = parameter.source.shape;
  }
  if (before != now) {
    throw InputError(
        "{} trained other parameters than this config does ({}). Restore the config, or start a "
        "new phase with model.from and another output_dir",
        from.folder().string(), list_some(differences(before, now), 3));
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
  using OnChange = checkpoint::Config::OnChange;
  auto progress = from.index().get<Progress>("progress");
  if (const auto changed = differences(from.index().at("identity"), identity); !changed.empty()) {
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
  if (std::ranges::any_of(changed, [](const std::string& key) {
        return key == "train.precision" || key == "fp16.loss_scale";
      })) {
    progress.scaler = optim::LossScaler::start(config.fp16);
  }
  if (std::ranges::count(changed, "checkpoint.best_by") +
          std::ranges::count(changed, "data.valid") >
      0)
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
