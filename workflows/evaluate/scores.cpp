#include "workflows/evaluate/scores.h"

#include "engine/base/heartbeat.h"

namespace shardvox::asr {

data::Evaluation score_hypotheses(const DataSet& set,
                                  const std::vector<data::Utterance>& utterances,
                                  const std::vector<std::vector<Hypothesis>>& by_model,
                                  const data::Cleanup& normalize, data::SkipList& skipped) {
  data::Evaluation evaluation{.normalize = normalize};
  for (std::size_t i = 0; i < utterances.size(); ++i) {
    heartbeat();
    const data::Utterance& utterance = utterances[i];
    if (skipped.has(set.key, utterance)) continue;
    const Hypothesis& own = by_model.front()[i];
    const Hypothesis& other = by_model.back()[i];
    const std::string& problem = own.problem.empty() ? other.problem : own.problem;
    if (!problem.empty()) {
      set.skip({utterance.key, utterance.where(), problem}, skipped);
      continue;
    }
    evaluation.rows.emplace_back(utterance, own.text, own.confidence, normalize);
    if (by_model.size() > 1)
      evaluation.other_rows.emplace_back(utterance, other.text, other.confidence, normalize);
  }
  return evaluation;
}

data::ErrorCounts total_errors(const std::vector<data::Scored>& rows) {
  data::ErrorCounts counts;
  for (const data::Scored& row : rows) counts.add(row.counts);
  return counts;
}

}  // namespace shardvox::asr
