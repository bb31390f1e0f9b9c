// What is checked before a run allocates anything.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

/// Logs the trainable and frozen parameters of each module. Throws InputError if none trains.
void check_parameters(const nn::Model& model, const Terms& terms = {});

/// Throws InputError if the config ranks by a metric that the task does not measure.
void check_metric(const Config& config, const Task& task);

}  // namespace shardvox::train
