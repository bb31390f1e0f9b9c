#include "engine/checkpoint/upgrade.h"

#include <string_view>

namespace shardvox::checkpoint {
namespace {

/// The first release stored some invariants under the phrases that its messages had for them.
std::string current_id(const std::string& id) {
  constexpr std::string_view kFrozenWeights = "the frozen weights of the ";
  constexpr std::string_view kInModule = " in the ";
  if (id == "the training data (data.train)") return "data.train";
  if (id.starts_with("the order of batches (")) return "data.order";
  if (id.starts_with(kFrozenWeights)) return "frozen_weights." + id.substr(kFrozenWeights.size());

  // "TABLE.KEY in the MODULE" became "TABLE.KEY.MODULE".
  const std::string key = id.substr(0, id.find(' '));
  const std::string rest = id.substr(key.size());
  if (key.find('.') == std::string::npos || !rest.starts_with(kInModule)) return id;
  return key + "." + rest.substr(kInModule.size());
}

void upgrade_identity(Json& identity) {
  if (!identity.is_object()) return;
  Json renamed = Json::object();
  for (const auto& item : identity.items()) renamed[current_id(item.key())] = item.value();
  identity = std::move(renamed);
}

void upgrade_progress(Json& progress) {
  if (!progress.contains("step")) return;
  // The learning rate's schedule used to move on at every step, even a skipped one.
  progress.emplace("scheduled_steps", progress.at("step"));
  progress.emplace("best_method", "");
}

void upgrade_scores(Json& scores) {
  for (Json& score : scores) {
    if (!score.is_object()) continue;
    score.emplace("maximised", Json::array({"accuracy"}));
    score.emplace("method", "");
  }
}

}  // namespace

Json upgrade_index(Json index) {
  if (index.contains("identity")) upgrade_identity(index["identity"]);
  if (index.contains("progress")) upgrade_progress(index["progress"]);
  for (const char* field : {"scores", "start_scores"}) {
    if (index.contains(field)) upgrade_scores(index[field]);
  }
  return index;
}

}  // namespace shardvox::checkpoint
