#include "workflows/evaluate/evaluate.h"

#include "workflows/evaluate/scores.h"

namespace shardvox::asr {
namespace {

/// A manifest on its way to being scored.
struct OpenSet {
  DataSet set;
  data::SkipList skipped;
  std::vector<data::Utterance> utterances;
  std::vector<std::vector<Hypothesis>> hypotheses;  ///< of each model
};

OpenSet open_manifest(const std::string& manifest, const EvaluationRequest& request,
                      Recogniser& model) {
  data::IndexConfig config = model.data().index;
  config.manifest.columns = request.columns;
  data::SkipList skipped(model.data().max_bad_share);
  DataSet set = open_set(manifest, {{manifest}}, config, /*limits=*/{}, model.llm(), skipped,
                         model.runtime().job);
  std::vector<data::Utterance> utterances = set.corpus.all();
  for (const std::string& column : request.columns) {
    const auto has_it = [&](const data::Utterance& each) {
      return data::column_of(each, column).has_value();
    };
    if (std::ranges::none_of(utterances, has_it))
      throw InputError("--by: {} has no column, key or utt2* or spk2* file named {}", manifest,
                       column);
  }
  return {std::move(set), std::move(skipped), std::move(utterances)};
}

void transcribe_all(std::vector<OpenSet>& sets, const EvaluationRequest& request, Recogniser& model,
                    Journal& journal) {
  Transcriber transcriber = model.transcriber();
  if (!request.withhold_hotwords) transcriber.hotwords = request.hotwords;
  for (OpenSet& open : sets) {
    std::vector<data::Utterance> given = open.utterances;
    for (data::Utterance& utterance : given) {
      if (request.withhold_hotwords) utterance.hotwords.clear();
    }
    std::vector<Hypothesis>& all = open.hypotheses.emplace_back(given.size());
    journal.transcribe(model, transcriber, given, [&](std::size_t index, Hypothesis hypothesis) {
      all[index] = std::move(hypothesis);
    });
  }
  model.unload();
}

}  // namespace

std::vector<EvaluatedSet> evaluate(const EvaluationRequest& request, Recogniser& model,
                                   Recogniser* other, Journal& journal) {
  for (const Recogniser* each : {&model, other}) {
    const bool is_told = each != nullptr && !request.hotwords.empty() && !request.withhold_hotwords;
    if (is_told && !each->llm().prompt().has_place_for("hotwords"))
      throw InputError(
          "the hotwords would have no effect, since model.prompt has no {{hotwords}}. To score "
          "them all the same, add --withhold-hotwords");
  }
  const data::Cleanup normalize = model.normaliser();
  std::vector<OpenSet> sets;
  sets.reserve(request.manifests.size());
  for (const std::string& manifest : request.manifests)
    sets.push_back(open_manifest(manifest, request, model));

  transcribe_all(sets, request, model, journal);
  if (other != nullptr) transcribe_all(sets, request, *other, journal);
  if (!model.runtime().job.leads()) return {};

  std::vector<EvaluatedSet> results;
  for (std::size_t i = 0; i < sets.size(); ++i) {
    OpenSet& open = sets[i];
    data::Evaluation evaluation =
        score_hypotheses(open.set, open.utterances, open.hypotheses, normalize, open.skipped);
    evaluation.manifest = request.manifests[i];
    evaluation.hotwords = request.hotwords;
    results.push_back({std::move(evaluation), std::move(open.skipped)});
  }
  return results;
}

}  // namespace shardvox::asr
