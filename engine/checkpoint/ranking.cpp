#include "engine/checkpoint/ranking.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/base/log.h"

namespace shardvox::checkpoint {

void to_json(Json& json, const Score& score) {
  json = {{"set", score.set},   {"examples", score.examples},   {"values", score.values},
          {"data", score.data}, {"maximised", score.maximised}, {"method", score.method}};
}

void from_json(const Json& json, Score& score) {
  score = {json.at("set"), json.at("examples"), {}, json.at("data")};
  score.maximised = json.at("maximised").get<std::set<std::string>>();
  score.method = json.at("method");
  for (const auto& item : json.at("values").items()) {
    if (item.value().is_number()) score.values[item.key()] = item.value();  // NaN is stored as null
  }
}

Metric::Metric(const std::string& text) : name(text.substr(text.rfind('/') + 1)) {
  if (name.size() < text.size()) set = text.substr(0, text.rfind('/'));
  constexpr std::string_view kPrefix = "valid_";
  if (name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
}

std::optional<double> Metric::badness(const std::vector<Score>& scores) const {
  const auto score = set.empty() ? scores.begin() : std::ranges::find(scores, set, &Score::set);
  if (score == scores.end() || !score->values.contains(name)) return std::nullopt;
  const double value = score->values.at(name);
  if (!std::isfinite(value)) return std::nullopt;
  return score->maximised.contains(name) ? -value : value;
}

Basis Metric::basis(const std::vector<Score>& scores) const {
  const auto score = set.empty() ? scores.begin() : std::ranges::find(scores, set, &Score::set);
  if (score == scores.end()) return {};
  const bool comes_from_the_engine = name == "loss" || name == "accuracy";
  return {name + " on " + score->data, comes_from_the_engine ? "" : score->method};
}

std::vector<Checkpoint> rank_by(const fs::path& parent, const Metric& metric) {
  std::map<std::pair<double, int64_t>, Checkpoint> ranked;
  Basis basis;
  for (const fs::path& folder : list(parent)) {
    try {
      const Checkpoint each(folder);
      const auto scores = each.index().get<std::vector<Score>>("scores");
      const auto badness = metric.badness(scores);
      if (!badness) continue;
      if (!metric.basis(scores).matches(basis)) ranked.clear();
      basis = metric.basis(scores);
      ranked.emplace(std::pair{*badness, -each.step()}, each);
    } catch (const InputError& error) {
      log::warn("{} is left out of the ranking: {}", folder.string(), error.what());
    }
  }
  std::vector<Checkpoint> best;
  best.reserve(ranked.size());
  for (auto& [order, each] : ranked) best.push_back(std::move(each));
  return best;
}

std::vector<fs::path> surplus(const fs::path& parent, const Metric& metric, int64_t last,
                              int64_t best) {
  std::vector<fs::path> folders = list(parent);
  const std::vector<fs::path> lasting = list_lasting(parent);
  if (!folders.empty()) folders.pop_back();
  for (const fs::path& kept : lasting | std::views::reverse | std::views::take(last))
    std::erase(folders, kept);
  if (folders.empty() || best == 0) return folders;
  const std::vector<Checkpoint> ranked = rank_by(parent, metric);
  for (int64_t index = 0; index < std::min(best, std::ssize(ranked)); ++index)
    std::erase(folders, ranked[index].folder());
  return folders;
}

}  // namespace shardvox::checkpoint
