#include "workflows/evaluate/scores.h"
#include <ranges>
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"

namespace shardvox::asr {
namespace {

/// So that no transcript becomes Markdown or HTML.
std::string escaped(const std::string& text) {
  std::string safe;
  for (const char letter : data::tidy_spaces(text))
    safe += std::ispunct(static_cast<unsigned char>(letter)) != 0
                ? fmt::format("&#{};", int{letter})
                : std::string(1, letter);
  return safe;
}

}  // namespace

Scores::Scores(const DataSet& set, const Transcriber& transcriber, data::SkipList& skipped,
               zero::Engine& engine, comm::Runtime& runtime) {
  const std::vector<data::Utterance> utterances = set.corpus.all();
  const std::vector<Hypothesis> hypotheses = transcriber(utterances, engine, runtime);
  for (std::size_t i = 0; i < utterances.size(); ++i) {
    const data::Utterance& utterance = utterances[i];
    heartbeat();
    if (skipped.has(set.key, utterance)) continue;
    if (!hypotheses[i].problem.empty()) {
      set.skip({utterance.key, utterance.where(), hypotheses[i].problem}, skipped);
      continue;
    }
    rows_.emplace_back(utterance, hypotheses[i].text, hypotheses[i].confidence,
                       transcriber.config.normalize);
    counts_.add(rows_.back().counts);
  }
}

void Scores::log_first(std::size_t count) const {
  // As JSON strings, so that no control character reaches the terminal.
  for (const data::Scored& row : rows_ | std::views::take(count)) {
    log::info("  reference:  {:.200}", dump_json(row.utterance.text));
    log::info("  transcript: {:.200}", dump_json(row.hypothesis));
  }
}

std::string Scores::worst(std::size_t count) const {
  std::multimap<int64_t, const data::Scored*, std::greater<>> ranked;
  for (const data::Scored& row : rows_) ranked.emplace(row.counts.mixed.errors(), &row);
  std::string table = "| Utterance | Errors | Reference | Hypothesis |\n|---|---|---|---|\n";
  for (const auto& [errors, row] : ranked | std::views::take(count)) {
    if (errors == 0) break;
    table += fmt::format("| {} | {} | {} | {} |\n", escaped(row->utterance.key), errors,
                         escaped(row->utterance.text), escaped(row->hypothesis));
  }
  return table;
}

}  // namespace shardvox::asr
