#pragma once

#include "engine/train/task.h"
#include "workflows/setup/run_data.h"

namespace shardvox::asr {

/// What must not change under a run of this model on this data. A key that is added to
/// Architecture joins them, and a checkpoint from before it counts as having had its default. The
/// model must still have its starting weights. All ranks must call.
std::vector<train::Invariant> invariants_of(const RunConfig& config, const SpeechLlm& llm,
                                            const RunData& data, comm::Job& job);

}  // namespace shardvox::asr
