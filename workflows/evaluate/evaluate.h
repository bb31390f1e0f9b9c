#pragma once

#include "data/corpus/skip_list.h"
#include "data/scoring/evaluation.h"
#include "workflows/transcribe/journal.h"

namespace shardvox::asr {

struct EvaluationRequest {
  std::vector<std::string> manifests;
  std::vector<std::string> columns;  ///< that the scores will be broken down by
  std::string hotwords;              ///< for every utterance, beside any of its own
  bool withhold_hotwords = false;    ///< they are scored, but the models are not told them
};

struct EvaluatedSet {
  data::Evaluation evaluation;
  data::SkipList skipped;
};

/// Transcribes and scores each manifest, and with `other` too unless that is null. One model at a
/// time is in memory. All ranks must call, and the leader gets the results.
std::vector<EvaluatedSet> evaluate(const EvaluationRequest& request, Recogniser& model,
                                   Recogniser* other, Journal& journal);

}  // namespace shardvox::asr
