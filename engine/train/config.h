#pragma once

#include "engine/checkpoint/config.h"
#include "engine/optim/config.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/schedule.h"
#include "engine/zero/config.h"

namespace shardvox::train {

struct Config {
  fs::path output_dir;
  std::optional<int64_t> max_steps;
  std::optional<int64_t> epochs;
  double clip_norm = 1;
  int64_t max_skipped_steps = 5;
  double max_hours = 0;
  double timeout_seconds = 1800;
  int64_t log_every = 10;
  std::optional<bool> read_loss_late;
  bool tensorboard = true;
  fs::path trace;
  int64_t trace_steps = 3;

  int64_t valid_every_steps = 0;
  int64_t valid_every_epochs = 1;
  int64_t patience = 0;
  bool valid_at_start = false;

  zero::Config zero;
  optim::Config optim;
  optim::Schedule schedule;
  optim::LossScaleConfig fp16;
  checkpoint::Config checkpoint;

  // No settings:
  int64_t longest_max_steps = 0;  ///< of those given, before an override cut the run short
  bool overwrite = false;         ///< files in the run's way may go, whoever wrote them
  std::vector<fs::path> inputs;   ///< files that the run reads, and so never replaces

  void describe(Settings& settings);
  /// Throws InputError if keys contradict each other.
  void check() const;
};

}  // namespace shardvox::train
