#include "models/llm_asr/task/audit.h"

#include "models/llm_asr/task/data_sets.h"

namespace shardvox::asr {

Audit audit_manifest(Recogniser& recogniser, const fs::path& manifest) {
  comm::Job& job = recogniser.runtime().job;
  const data::Corpus corpus =
      open_corpus("MANIFEST", {{manifest}}, recogniser.data().index, /*demands=*/{}, job);
  Audit audit{.problems = corpus.problems()};
  if (corpus.size() == 0) throw InputError("{}", audit.problems.front().message());

  Transcriber transcriber = recogniser.transcriber();
  transcriber.skips = true;
  transcriber.scores_labels = true;
  std::vector<data::Utterance> utterances = corpus.all();
  std::vector<Hypothesis> hypotheses =
      transcriber(utterances, recogniser.engine(), recogniser.runtime());
  for (std::size_t place = 0; place < utterances.size(); ++place) {
    data::Utterance& utterance = utterances[place];
    Hypothesis& heard = hypotheses[place];
    job.activity().tick();
    if (!heard.problem.empty()) {
      audit.problems.push_back({utterance.key, utterance.where(), heard.problem});
      continue;
    }
    const data::Cleanup& normalize = transcriber.config.normalize;
    const data::Suspicion suspicion =
        data::suspect_label(normalize(utterance.text), normalize(heard.text), heard.label_loss);
    audit.ranked.push_back({place, std::move(utterance), std::move(heard), suspicion});
  }
  std::ranges::stable_sort(audit.ranked, std::greater{},
                           [](const Audited& each) { return each.suspicion.score; });
  return audit;
}

}  // namespace shardvox::asr
