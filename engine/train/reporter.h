#pragma once

#include "engine/base/log.h"
#include "engine/checkpoint/ranking.h"
#include "engine/comm/job.h"
#include "engine/train/config.h"
#include "engine/train/progress.h"
#include "engine/train/tensorboard.h"

namespace shardvox::train {

struct StepRecord {
  int64_t step;
  int64_t epoch;  ///< from 1
  double loss;
  double grad_norm;
  double lr;
  int64_t labels;
  double work;  ///< in the unit that Terms::work names
  double step_seconds;
  bool skipped;
  std::optional<double> loss_scale;
  int64_t peak_memory_bytes;
};

/// Rank 0's account of a run: metrics.jsonl, TensorBoard and the progress bar.
class Reporter {
 public:
  /// Drops what an earlier job recorded past `done`, which this one will repeat.
  Reporter(const Config& config, const Trace& trace, const Progress& done, int64_t total,
           Terms terms);

  /// Starts the progress bar, so that a long first step does not look like a hang.
  void show_first_step();
  void add(const StepRecord& record);
  void add(int64_t step, const std::vector<checkpoint::Score>& scores);
  /// Shows the scores from before the first step, for the log and TensorBoard alone.
  void show_start(const std::vector<checkpoint::Score>& scores);
  /// Puts the metrics on the disk before a checkpoint, so that no resume finds lines missing.
  void sync() { metrics_.sync(); }

 private:
  void show(int64_t step, const std::vector<checkpoint::Score>& scores);
  /// The seconds in a lane since the last call.
  double spent(Trace::Lane lane);

  const Config& config_;
  const Trace& trace_;
  Terms terms_;
  int64_t first_;
  int64_t total_;
  File metrics_;
  std::optional<EventFile> events_;
  std::optional<log::ProgressBar> bar_;
  std::map<Trace::Lane, double> counted_;
};

}  // namespace shardvox::train
