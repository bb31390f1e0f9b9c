// A look at the checkpoint that a run will resume from, before the trainer opens it. Every rank
// must make these calls. Damage, and a mirror that fails, are left for the trainer to report.
#pragma once

#include "engine/comm/job.h"
#include "engine/train/config.h"

namespace shardvox::asr {

/// The content of one of the checkpoint's files; empty if it has none, or if the run is new.
std::string file_of_run(const train::Config& config, const char* name, comm::Job& job);

/// One of the checkpoint's JSON files, parsed. An empty object stands for none.
Json json_of_run(const train::Config& config, const char* name, comm::Job& job);
/// The checkpoint's index, upgraded if an earlier release wrote it. An empty object stands for
/// none.
Json index_of_run(const train::Config& config, comm::Job& job);

}  // namespace shardvox::asr
