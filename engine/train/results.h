// What a run leaves after its last step.
#pragma once

#include "engine/train/run_folder.h"

namespace shardvox::train {

/// The figures of summary.json that are those of the largest rank. All ranks must call.
Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step);

/// Writes the spans that all ranks recorded as one Chrome trace. All ranks must call.
void write_trace(RunFolder& folder, comm::Job& job);

}  // namespace shardvox::train
