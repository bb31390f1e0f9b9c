#include "data/scoring/scored.h"

namespace shardvox::data {

Scored::Scored(Utterance source, std::string transcript, double its_confidence,
               const Cleanup& normalize)
    : utterance(std::move(source)), hypothesis(std::move(transcript)), confidence(its_confidence) {
  const Cleanup alike = normalize.as_for(utterance.text + hypothesis, utterance.language.name());
  alignment = counts.add(alike(utterance.text), alike(hypothesis));
}

Json Scored::to_json() const {
  Json line = edits_json(counts.mixed);
  line.update({{"key", utterance.key},
               {"audio", utterance.audio.path},
               {"speaker", utterance.speaker},
               {"reference", utterance.text},
               {"hypothesis", hypothesis},
               {"confidence", confidence},
               {"alignment", Json::array()}});
  for (const Aligned& step : alignment)
    line["alignment"].push_back(Json::array({step.reference, step.hypothesis}));
  return line;
}

Json edits_json(const Edits& edits) {
  return {{"substitutions", edits.substitutions},
          {"deletions", edits.deletions},
          {"insertions", edits.insertions}};
}

}  // namespace shardvox::data
