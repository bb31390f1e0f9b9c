// The rules that move a run's Progress on, and that say what it has come to.
#pragma once

#include "engine/train/progress.h"

namespace shardvox::train {

bool scales_loss(const Config& config);

/// Counts a step as an update or as skipped, and adjusts the loss scale. Returns false if too many
/// have been skipped for the run to go on.
bool count_step(Progress& progress, const Config& config, bool skipped);

/// Counts a validation as the best so far, or as one more without improvement.
void count_validation(Progress& progress, const Config& config,
                      const std::vector<checkpoint::Score>& scores);

bool stopped_early(const Progress& progress, const Config& config);

/// Whether something that happens every so many steps or epochs is due after the last step. An
/// interval of 0 is never due.
bool is_due(const Progress& progress, int64_t every_steps, int64_t every_epochs);

/// The step at which the run ends, unless it stops early.
int64_t last_step(const Progress& progress, const Config& config, const Task& task);

/// Whether the run has taken more steps than the config now asks for.
bool is_past_its_end(const Progress& progress, const Config& config);

/// Without the scores whose data, method or metrics have changed since they were stored.
std::vector<checkpoint::Score> still_comparable(std::vector<checkpoint::Score> scores,
                                                const Task& task);

}  // namespace shardvox::train
