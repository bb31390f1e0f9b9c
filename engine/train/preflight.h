// What is checked before a run allocates anything.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

/// Logs the trainable and frozen parameters of each module. Throws InputError if none trains.
void check_parameters(const nn::Model& model, const Terms& terms);

/// Throws InputError if the config ranks by a metric that the task does not measure.
void check_metric(const Config& config, const Task& task);

/// Throws InputError if a new run that ends at `last_step` would never leave its warm-up, unless
/// train.max_steps cuts short a run that would.
void check_warmup(const Config& config, const Task& task, int64_t last_step);

}  // namespace shardvox::train
