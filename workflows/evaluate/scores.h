// Transcripts against their references, for validation and for `eval`.
#pragma once

#include "data/scoring/evaluation.h"
#include "workflows/setup/data_sets.h"
#include "workflows/transcribe/transcription.h"

namespace shardvox::asr {

/// Scores the `utterances` of `set`. `by_model` has the hypotheses of one model, or of two that are
/// compared. An utterance that either could not take is scored for neither, and goes to `skipped`.
data::Evaluation score_hypotheses(const DataSet& set,
                                  const std::vector<data::Utterance>& utterances,
                                  const std::vector<std::vector<Hypothesis>>& by_model,
                                  const data::Cleanup& normalize, data::SkipList& skipped);

data::ErrorCounts total_errors(const std::vector<data::Scored>& rows);

}  // namespace shardvox::asr
