#pragma once

#include "data/scoring/suspicion.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {

struct Audited {
  std::size_t place;  ///< among Audit::utterances
  Hypothesis hypothesis;
  data::Suspicion suspicion;
};

struct Audit {
  std::vector<data::Utterance> utterances;  ///< those that the manifest gives without a fault
  std::vector<Audited> ranked;              ///< those that the model could take, most suspect first
};

/// Ranks a manifest's utterances by how likely each label is wrong, and logs those that it cannot.
/// All ranks must call.
Audit audit_manifest(Recogniser& recogniser, const fs::path& manifest);

}  // namespace shardvox::asr
