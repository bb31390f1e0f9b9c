#pragma once

#include "data/scoring/suspicion.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {

struct Audited {
  std::size_t index;  ///< among Audit::utterances
  Hypothesis hypothesis;
  data::Suspicion suspicion;
};

struct Audit {
  std::vector<data::Utterance> utterances;  ///< of the manifest, without the faulty ones
  std::vector<Audited> ranked;  ///< most suspect first, without any that the model refused
};

/// Ranks a manifest's utterances by how likely each label is wrong, and logs those that it cannot.
/// All ranks must call.
Audit audit_manifest(Recogniser& recogniser, const fs::path& manifest);

}  // namespace shardvox::asr
