#include "workflows/evaluate/audit.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "workflows/setup/data_sets.h"

namespace shardvox::asr {

Audit audit_manifest(Recogniser& recogniser, const fs::path& manifest) {
  comm::Job& job = recogniser.runtime().job;
  const data::Corpus corpus =
      open_corpus(manifest.string(), {{manifest}}, recogniser.data().index, /*limits=*/{}, job);
  if (corpus.size() == 0) throw InputError("{}", corpus.problems().front().message());
  for (const data::Problem& problem : corpus.problems())
    log::warn("left out, since it is bad: {}", printable(problem.message()));

  const data::Cleanup normaliser = recogniser.normaliser();
  Transcriber transcriber = recogniser.transcriber();
  if (transcriber.config.timestamps)
    throw InputError("audit asks for no timestamps; leave out decode.timestamps");
  transcriber.skips = true;
  transcriber.scores_labels = true;
  Audit audit{.utterances = corpus.all()};
  std::vector<Hypothesis> hypotheses = recogniser.fitted_to_device(transcriber, audit.utterances)(
      audit.utterances, recogniser.engine(), recogniser.runtime());
  for (std::size_t index = 0; index < hypotheses.size(); ++index) {
    const data::Utterance& utterance = audit.utterances[index];
    Hypothesis& hypothesis = hypotheses[index];
    heartbeat();
    if (!hypothesis.problem.empty()) {
      log::warn("not ranked: {}", printable(utterance.where() + ": " + hypothesis.problem));
      continue;
    }
    const data::Cleanup normalize =
        normaliser.as_for(utterance.text + hypothesis.text, utterance.language.name());
    const data::Suspicion suspicion =
        data::suspect_label(normalize(utterance.text), normalize(hypothesis.text),
                            hypothesis.label_loss, hypothesis.cut);
    audit.ranked.push_back({index, std::move(hypothesis), suspicion});
  }
  std::ranges::stable_sort(audit.ranked, std::greater{},
                           [](const Audited& each) { return each.suspicion.score; });
  return audit;
}

}  // namespace shardvox::asr
