#include "engine/train/progress.h"

#include <set>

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

Json stored_shapes(const nn::Model& model) {
  Json shapes = Json::object();
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.stored()) shapes[parameter.name] = parameter.source.shape;
  }
  return shapes;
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
