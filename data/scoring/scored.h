#pragma once

#include "data/manifests/utterance.h"
#include "data/scoring/error_rate.h"

namespace shardvox::data {

/// A model's transcript of an utterance, against its reference.
struct Scored {
  Scored(Utterance source, std::string transcript, double its_confidence, const Cleanup& normalize);

  bool has_speech() const { return !utterance.text.empty(); }
  bool has_words_heard() const {
    return std::ranges::any_of(alignment,
                               [](const Aligned& step) { return !step.hypothesis.empty(); });
  }
  /// A line of `eval --hypotheses`.
  Json to_json() const;

  Utterance utterance;
  std::string hypothesis;
  double confidence;
  std::vector<Aligned> alignment;  ///< of the normalised texts, in MER's units
  ErrorCounts counts;
};

/// "substitutions", "deletions" and "insertions".
Json edits_json(const Edits& edits);

}  // namespace shardvox::data
