#pragma once

#include "engine/train/saver.h"

namespace shardvox::train {

/// Ranks have their own clocks and signals, so they vote with each step on whether to save and
/// whether to stop. Any one rank's vote carries.
class StopAndSaveVotes {
 public:
  StopAndSaveVotes(const Config& config, const comm::Job& job) : config_(config), job_(job) {}

  /// This rank's votes, for Engine::update(). `step_seconds` is what the step has taken so far.
  std::vector<double> cast(double step_seconds, Saver& saver);
  /// Takes the votes' sums over all ranks.
  void count(const std::vector<double>& sums, Saver& saver);

  bool stop_asked() const { return stop_asked_; }
  bool save_asked() const { return save_asked_; }
  bool interim_save_asked() const { return interim_save_asked_; }
  void note_saved(bool interim);
  /// The ranks have agreed to stop between two votes.
  void note_stop() { stop_asked_ = true; }

 private:
  using Clock = std::chrono::steady_clock;

  /// Whether train.max_hours would pass before the job could stop at the next vote.
  bool out_of_time(double step_seconds, Saver& saver) const;

  /// Whether checkpoint.time_share of the time since the last save pays for another.
  bool can_afford_a_save(const Saver& saver) const;

  const Config& config_;
  const comm::Job& job_;
  bool stop_asked_ = false;
  bool save_asked_ = false;
  bool interim_save_asked_ = false;
  Clock::time_point saved_at_ = Clock::now();
  Clock::time_point saved_lasting_at_ = saved_at_;
  std::optional<Clock::time_point> voted_at_;
  double longest_gap_ = 0;  ///< between two votes, with any validation or save in between
};

}  // namespace shardvox::train
