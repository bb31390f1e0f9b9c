#include "models/llm_asr/task/scores.h"
#include <ranges>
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

Json edits_json(const data::Edits& edits) {
  return {{"substitutions", edits.substitutions},
          {"deletions", edits.deletions},
          {"insertions", edits.insertions}};
}

}  // namespace

Scores::Scores(const DataSet& set, const Transcriber& transcriber, data::SkipList& skipped,
               zero::Engine& engine, comm::Runtime& runtime) {
  const std::vector<data::Utterance> utterances = set.corpus.all();
  const std::vector<Hypothesis> hypotheses = transcriber(utterances, engine, runtime);
  for (std::size_t i = 0; i < utterances.size(); ++i) {
    const data::Utterance& utterance = utterances[i];
    runtime.job.activity().tick();
    if (!hypotheses[i].problem.empty()) {
      set.skip({utterance.key, utterance.where(), hypotheses[i].problem}, skipped);
      continue;
    }
    const std::string said = transcriber.config.normalize(utterance.text);
    const std::string heard = transcriber.config.normalize(hypotheses[i].text);
    counts_.add(said, heard);
    Row& row = rows_.emplace_back(Row{utterance.key, utterance.text, hypotheses[i].text,
                                      data::align(said, heard, /*mixed=*/true)});
    row.edits.add(row.alignment);
  }
}

Json Scores::summary() const {
  Json result = edits_json(counts_.words);
  result.update({{"wer", counts_.words.rate()},
                 {"cer", counts_.cer()},
                 {"mer", counts_.mixed.rate()},
                 {"utterances", counts_.utterances},
                 {"words", counts_.words.length},
                 {"characters", counts_.characters}});
  return result;
}

std::string Scores::lines() const {
  std::string text;
  for (const Row& row : rows_) {
    Json line = edits_json(row.edits);
    line.update({{"key", row.key},
                 {"reference", row.reference},
                 {"hypothesis", row.hypothesis},
                 {"alignment", Json::array()}});
    for (const data::Aligned& step : row.alignment)
      line["alignment"].push_back(Json::array({step.said, step.heard}));
    text += dump_json(line) + "\n";
  }
  return text;
}

void Scores::log_first(std::size_t count) const {
  // As JSON strings, so that no control character reaches the terminal.
  for (const Row& row : rows_ | std::views::take(count)) {
    log::info("  reference:  {:.200}", dump_json(row.reference));
    log::info("  transcript: {:.200}", dump_json(row.hypothesis));
  }
}

std::string Scores::worst(std::size_t count) const {
  std::multimap<int64_t, const Row*, std::greater<>> ranked;
  for (const Row& row : rows_) ranked.emplace(row.edits.errors(), &row);
  std::string table = "| Utterance | Errors | Reference | Hypothesis |\n|---|---|---|---|\n";
  for (const auto& [errors, row] : ranked | std::views::take(count)) {
    if (errors == 0) break;
    table += fmt::format("| {} | {} | {} | {} |\n", escaped(row->key), errors,
                         escaped(row->reference), escaped(row->hypothesis));
  }
  return table;
}

}  // namespace shardvox::asr
