// What a run shows before its first step and leaves after its last.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

/// Logs the trainable and frozen parameters of each module. Throws InputError if none trains.
void show_parameters(const nn::Model& model);

/// Throws InputError if the config ranks by a metric that the task does not measure.
void check_metric(const Config& config, const Task& task);

/// Writes `final/` from the checkpoints, one tensor at a time, and returns the steps it is made of.
std::vector<int64_t> write_final(const Config& config, const Task& task,
                                 const fs::path& checkpoints, const fs::path& scratch,
                                 const std::function<void()>& tick);

/// The figures of summary.json that are those of the largest rank. All ranks must call.
Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step);

/// Writes the spans that all ranks recorded as one Chrome trace. All ranks must call.
void write_trace(const fs::path& path, comm::Job& job);

}  // namespace shardvox::train
