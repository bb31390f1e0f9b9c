#pragma once

#include "engine/train/run_folder.h"

namespace shardvox::train {

/// Measures this job's speed and traffic, and records the trace of its early steps. The first step
/// is warm-up, and counts in neither the speed nor the trace. All ranks must make the same calls.
class Meter {
 public:
  Meter(const Config& config, RunFolder& folder, comm::Job& job)
      : config_(config), folder_(folder), job_(job) {}

  /// Whether the trace will start once the step under way has been added.
  bool trace_is_next() const { return steps_ == 0 && !config_.trace.empty(); }

  /// The seconds of a step that began at `start` and has just ended. Where steps overlap, each
  /// counts from the end of the one before.
  double step_seconds(std::chrono::steady_clock::time_point start) const {
    return seconds_since(std::max(start, last_ended_));
  }
  /// A step has ended.
  void add(double work, int64_t bytes_sent);
  /// Writes the trace, if it is still being recorded.
  void finish_trace();

  /// The speed, in the task's unit of work per second. NaN before the second step.
  double speed() const { return speed_; }
  int64_t most_bytes_sent() const { return most_bytes_sent_; }

 private:
  const Config& config_;
  RunFolder& folder_;
  comm::Job& job_;
  int64_t steps_ = 0;
  std::chrono::steady_clock::time_point last_ended_;
  std::chrono::steady_clock::time_point warmed_up_;
  double work_ = 0;  ///< since then
  double speed_ = std::numeric_limits<double>::quiet_NaN();
  int64_t most_bytes_sent_ = 0;
};

}  // namespace shardvox::train
