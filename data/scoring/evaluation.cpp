#include "data/scoring/evaluation.h"

#include <numeric>

#include "data/corpus/summary.h"
#include "data/scoring/hotwords.h"
#include "data/scoring/statistics.h"

namespace shardvox::data {
namespace {

constexpr double kSignificance = 0.05;

/// Some of an evaluation's rows.
using Indices = std::vector<std::size_t>;

ErrorCounts counts_of(const std::vector<Scored>& rows, const Indices& indices) {
  ErrorCounts counts;
  for (const std::size_t index : indices) counts.add(rows[index].counts);
  return counts;
}

Json interval_of(const std::vector<Scored>& rows, const Indices& indices,
                 Edits ErrorCounts::* units) {
  std::vector<Tally> tallies;
  for (const std::size_t index : indices) {
    const Edits& edits = rows[index].counts.*units;
    tallies.push_back({edits.errors(), edits.length});
  }
  return bootstrap_interval(tallies);
}

Json rates_of(const ErrorCounts& counts) {
  return {{"wer", counts.words.rate()}, {"cer", counts.cer()}, {"mer", counts.mixed.rate()}};
}

Json comparison_of(const Evaluation& evaluation, const Indices& indices) {
  std::vector<Tally> differences;
  int64_t better = 0;
  int64_t worse = 0;
  for (const std::size_t index : indices) {
    const Edits& own = evaluation.rows[index].counts.mixed;
    const int64_t difference = own.errors() - evaluation.other_rows[index].counts.mixed.errors();
    differences.push_back({difference, own.length});
    if (difference < 0) better += 1;
    if (difference > 0) worse += 1;
  }
  const ErrorCounts other = counts_of(evaluation.other_rows, indices);
  const double p_value = paired_p_value(differences);
  Json result = rates_of(other);
  result.update(
      {{"difference", counts_of(evaluation.rows, indices).mixed.rate() - other.mixed.rate()},
       {"difference_interval", bootstrap_interval(differences)},
       {"p_value", p_value},
       {"significant", p_value < kSignificance},
       {"better", better},
       {"worse", worse}});
  return result;
}

Json summary_of(const Evaluation& evaluation, const Indices& indices) {
  const ErrorCounts counts = counts_of(evaluation.rows, indices);
  Json result = rates_of(counts);
  result.update(edits_json(counts.words));
  result.update({{"utterances", counts.utterances},
                 {"words", counts.words.length},
                 {"characters", counts.characters},
                 {"mer_units", counts.mixed.length},
                 {"mer_errors", counts.mixed.errors()},
                 {"wer_interval", interval_of(evaluation.rows, indices, &ErrorCounts::words)}});
  result["mer_interval"] = counts.mer_is_wer()
                               ? result["wer_interval"]
                               : interval_of(evaluation.rows, indices, &ErrorCounts::mixed);
  if (!evaluation.other_rows.empty()) result["against"] = comparison_of(evaluation, indices);
  return result;
}

Json breakdown_of(const Evaluation& evaluation, const std::string& column) {
  // Durations go in their bins' order, and other values in their own.
  std::map<std::pair<std::size_t, std::string>, Indices> groups;
  for (std::size_t index = 0; index < evaluation.rows.size(); ++index) {
    const Utterance& utterance = evaluation.rows[index].utterance;
    const std::size_t bin = column == kDurationColumn ? duration_bin(utterance.seconds()) : 0;
    groups[{bin, column_of(utterance, column).value_or("")}].push_back(index);
  }
  Json breakdown = Json::array();
  for (const auto& [group, indices] : groups) {
    breakdown.push_back(summary_of(evaluation, indices));
    breakdown.back()["value"] = group.second;
  }
  return breakdown;
}

/// Null if every row has speech.
Json score_no_speech(const std::vector<Scored>& rows) {
  int64_t utterances = 0;
  int64_t with_text = 0;
  for (const Scored& row : rows) {
    if (row.has_speech()) continue;
    utterances += 1;
    if (row.has_words_heard()) with_text += 1;
  }
  if (utterances == 0) return nullptr;
  return {{"utterances", utterances}, {"with_text", with_text}};
}

/// Those that the rows have the data for.
void add_special_scores(const Evaluation& evaluation, const std::vector<Scored>& rows,
                        Json& summary) {
  const Json no_speech = score_no_speech(rows);
  if (!no_speech.is_null()) summary["no_speech"] = no_speech;
  const Json hotwords = score_hotwords(rows, evaluation.hotwords, evaluation.normalize);
  if (!hotwords.is_null()) summary["hotwords"] = hotwords;
}

}  // namespace

std::optional<std::string> column_of(const Utterance& utterance, const std::string& name) {
  if (name == kDurationColumn) return duration_bin_name(duration_bin(utterance.seconds()));
  if (utterance.columns.contains(name)) return utterance.columns.at(name);
  if (name == "speaker" && !utterance.speaker.empty()) return utterance.speaker;
  if (name == "language" && !utterance.language.name().empty()) return utterance.language.name();
  return std::nullopt;
}

Json Evaluation::summary(const std::vector<std::string>& columns) const {
  Indices all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  Json result = summary_of(*this, all);
  result["manifest"] = manifest;
  for (const std::string& column : columns) result["by"][column] = breakdown_of(*this, column);
  add_special_scores(*this, rows, result);
  if (!other_rows.empty()) add_special_scores(*this, other_rows, result["against"]);
  return result;
}

}  // namespace shardvox::data
