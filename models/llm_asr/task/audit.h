#pragma once

#include "data/scoring/suspicion.h"
#include "models/llm_asr/task/recogniser.h"

namespace shardvox::asr {

struct Audited {
  std::size_t place;  ///< in the manifest's order
  data::Utterance utterance;
  Hypothesis hypothesis;
  data::Suspicion suspicion;
};

struct Audit {
  std::vector<Audited> ranked;  ///< most suspect first
  /// The utterances that cannot be trained on at all, and so are not ranked.
  std::vector<data::Problem> problems;
};

/// Ranks a manifest's utterances by how likely each label is wrong. All ranks must call.
Audit audit_manifest(Recogniser& recogniser, const fs::path& manifest);

}  // namespace shardvox::asr
