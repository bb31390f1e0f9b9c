#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/task/run_config.h"

namespace shardvox::asr {

/// What must not change under a run of this model on this corpus. A key that is added to
/// Architecture joins them, and a checkpoint from before it counts as having had its default.
std::vector<train::Invariant> invariants_of(const RunConfig& config, const SpeechLlm& llm,
                                            const data::Corpus& corpus);

}  // namespace shardvox::asr
