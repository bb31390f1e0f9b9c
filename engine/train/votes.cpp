#include "engine/train/votes.h"

#include "engine/comm/signals.h"

namespace shardvox::train {
namespace {

/// One rank's vote carries kStop, kSave or kSaveInterim. kWritten says that a rank's part of a
/// checkpoint is on the disk, and needs every rank's.
enum Vote : std::uint8_t { kStop, kSave, kSaveInterim, kWritten, kVoteCount };

}  // namespace

std::vector<double> StopAndSaveVotes::cast(double step_seconds, Saver& saver) {
  if (voted_at_) longest_gap_ = std::max(longest_gap_, seconds_since(*voted_at_));
  voted_at_ = Clock::now();

  const std::chrono::duration<double, std::chrono::minutes::period> interval(
      config_.checkpoint.every_minutes);
  const bool stop = comm::signals::stop_request() != 0 || out_of_time(step_seconds, saver);
  const bool save = interval.count() > 0 && Clock::now() - saved_lasting_at_ > interval;
  const bool save_interim = interval.count() > 0 && can_afford_a_save(saver);

  std::vector<double> votes(kVoteCount);
  votes[kStop] = stop ? 1 : 0;
  votes[kSave] = save ? 1 : 0;
  votes[kSaveInterim] = save_interim ? 1 : 0;
  votes[kWritten] = saver.part_is_written() ? 1 : 0;
  return votes;
}

void StopAndSaveVotes::count(const std::vector<double>& sums, Saver& saver) {
  if (sums[kStop] > 0) stop_asked_ = true;
  if (sums[kSave] > 0) save_asked_ = true;
  if (sums[kSaveInterim] > 0) interim_save_asked_ = true;
  if (sums[kWritten] == job_.size()) saver.note_all_written();
}

void StopAndSaveVotes::note_saved(bool interim) {
  interim_save_asked_ = false;
  saved_at_ = Clock::now();
  if (interim) return;
  save_asked_ = false;
  saved_lasting_at_ = saved_at_;
}

bool StopAndSaveVotes::can_afford_a_save(const Saver& saver) const {
  constexpr double kLeastSeconds = 0.6;  // however small, a save also breaks the steps' overlap
  const double cost = std::max(kLeastSeconds, saver.seconds_to_save());
  return config_.checkpoint.time_share * seconds_since(saved_at_) > cost;
}

bool StopAndSaveVotes::out_of_time(double step_seconds, Saver& saver) const {
  const std::chrono::duration<double, std::chrono::hours::period> limit(config_.max_hours);
  const std::chrono::duration<double> would_end_at(job_.seconds() + longest_gap_ + step_seconds +
                                                   saver.seconds_hidden());
  return limit.count() > 0 && would_end_at > limit;
}

}  // namespace shardvox::train
