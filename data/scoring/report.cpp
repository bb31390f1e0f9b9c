#include "data/scoring/report.h"

#include <numeric>
#include <ranges>
#include <set>

#include "data/audio/mp3.h"
#include "engine/base/heartbeat.h"
#include "engine/base/text/base64.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::string_view kPage =
#include <report_html.inc>
    ;

constexpr std::size_t kMostListed = 2000;
constexpr std::size_t kMostConfusions = 20;
constexpr std::size_t kMostGroups = 30;
constexpr double kMostAudioSeconds = 900;  // about 4 MB of the page

std::vector<std::size_t> highest_first(std::size_t count,
                                       const std::function<int64_t(std::size_t)>& value) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::stable_sort(indices, std::greater{}, value);
  return indices;
}

/// Those with the most errors. In a comparison they take turns with those that got most worse and
/// most better.
std::vector<std::size_t> rows_to_list(const Evaluation& evaluation) {
  const std::size_t count = evaluation.rows.size();
  const auto errors = [&](std::size_t i) { return evaluation.rows[i].counts.mixed.errors(); };
  std::vector<std::vector<std::size_t>> rankings{highest_first(count, errors)};
  if (!evaluation.other_rows.empty()) {
    const std::vector<std::size_t> worse_first = highest_first(count, [&](std::size_t i) {
      return errors(i) - evaluation.other_rows[i].counts.mixed.errors();
    });
    rankings.push_back(worse_first);
    rankings.emplace_back(worse_first.rbegin(), worse_first.rend());
  }
  std::vector<std::size_t> listed;
  std::set<std::size_t> taken;
  for (std::size_t rank = 0; rank < count; ++rank) {
    for (const std::vector<std::size_t>& ranking : rankings) {
      if (listed.size() == kMostListed) return listed;
      const bool is_new = taken.insert(ranking[rank]).second;
      if (is_new) listed.push_back(ranking[rank]);
    }
  }
  return listed;
}

Json commonest_confusions(const std::vector<Scored>& rows) {
  std::map<std::pair<std::string_view, std::string_view>, int64_t> counts;
  for (const Scored& row : rows) {
    for (const Aligned& step : row.alignment) {
      if (step.reference != step.hypothesis) counts[{step.reference, step.hypothesis}] += 1;
    }
  }
  std::vector<std::pair<std::pair<std::string_view, std::string_view>, int64_t>> ranked(
      counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater{}, [](const auto& entry) { return entry.second; });
  Json confusions = Json::array();
  for (const auto& [words, count] : ranked | std::views::take(kMostConfusions))
    confusions.push_back(
        {{"reference", words.first}, {"hypothesis", words.second}, {"count", count}});
  return confusions;
}

/// Keeps the groups with the most errors, in their order.
Json plot_of(const std::string& column, const Json& groups) {
  std::vector<std::size_t> shown = highest_first(
      groups.size(), [&](std::size_t i) { return groups[i].at("mer_errors").get<int64_t>(); });
  shown.resize(std::min(shown.size(), kMostGroups));
  std::ranges::sort(shown);
  Json plot{{"column", column}, {"total", groups.size()}, {"groups", Json::array()}};
  for (const std::size_t index : shown) plot["groups"].push_back(groups[index]);
  return plot;
}

/// A report is passed around, so it shows nothing of where its files lie.
std::string without_folders(const std::string& name) {
  return name.starts_with('/') ? fs::path(name).filename().string() : name;
}

Json without_folders(const Scored& row) {
  Json line = row.to_json();
  const AudioSource& audio = row.utterance.audio;
  line["audio"] = audio.command ? "" : without_folders(audio.path);
  line["key"] = without_folders(row.utterance.key);
  return line;
}

Json listed_row(const Evaluation& evaluation, std::size_t index,
                const std::vector<std::string>& columns) {
  const Scored& row = evaluation.rows[index];
  Json result = without_folders(row);
  result["seconds"] = row.utterance.seconds();
  result["columns"] = Json::object();
  for (const std::string& column : columns) {
    if (column != kDurationColumn)
      result["columns"][column] = column_of(row.utterance, column).value_or("");
  }
  if (!evaluation.other_rows.empty())
    result["against"] = without_folders(evaluation.other_rows[index]);
  return result;
}

}  // namespace

Report::Report(const std::string& model, const std::string& other_model, AudioReader reader)
    : content_{{"model", model}, {"other_model", other_model}, {"sets", Json::array()}},
      reader_(std::move(reader)) {}

void Report::add(const Evaluation& evaluation, std::vector<std::string> columns, int64_t skipped) {
  const bool names_speakers = std::ranges::any_of(
      evaluation.rows, [](const Scored& row) { return !row.utterance.speaker.empty(); });
  if (columns.empty() && names_speakers) columns.emplace_back("speaker");
  if (std::ranges::count(columns, kDurationColumn) == 0) columns.emplace_back(kDurationColumn);

  Json set = evaluation.summary(columns);
  for (const std::string& column : columns)
    set["plots"].push_back(plot_of(column, set["by"][column]));
  set.erase("by");
  set["manifest"] = without_folders(evaluation.manifest);
  set["skipped"] = skipped;
  set["normalize"] = evaluation.normalize.steps;
  set["confusions"] = commonest_confusions(evaluation.rows);
  set["rows"] = Json::array();
  double seconds_left = kMostAudioSeconds;
  for (const std::size_t index : rows_to_list(evaluation)) {
    Json row = listed_row(evaluation, index, columns);
    const Utterance& utterance = evaluation.rows[index].utterance;
    if (utterance.seconds() <= seconds_left) {
      seconds_left -= utterance.seconds();
      row["mp3"] = to_base64(encode_mp3(reader_.read(utterance.audio)));
    }
    set["rows"].push_back(std::move(row));
    heartbeat();
  }
  content_["sets"].push_back(std::move(set));
}

std::string Report::html() const {
  // With no "<" in it, no text can end the element that holds it.
  const std::string content = replace_all(dump_json(content_), "<", R"(\u003c)");
  return replace_all(kPage, "REPORT_CONTENT", content);
}

}  // namespace shardvox::data
