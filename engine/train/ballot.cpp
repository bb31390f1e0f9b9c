#include "engine/train/ballot.h"

#include "engine/comm/signals.h"

namespace shardvox::train {
namespace {

/// One rank's vote carries kStop or kSave. kWritten says that a rank's part of a checkpoint is on
/// the disk, and needs every rank's.
enum Vote : std::uint8_t { kStop, kSave, kWritten, kVoteCount };

}  // namespace

std::vector<double> Ballot::cast(double step_seconds, Saver& saver) {
  if (voted_at_) longest_gap_ = std::max(longest_gap_, seconds_since(*voted_at_));
  voted_at_ = Clock::now();

  const std::chrono::duration<double, std::chrono::minutes::period> interval(
      config_.checkpoint.every_minutes);
  const bool stop = comm::signals::stop_request() != 0 || out_of_time(step_seconds, saver);
  const bool save = interval.count() > 0 && Clock::now() - saved_at_ > interval;

  std::vector<double> votes(kVoteCount);
  votes[kStop] = stop ? 1 : 0;
  votes[kSave] = save ? 1 : 0;
  votes[kWritten] = saver.part_is_written() ? 1 : 0;
  return votes;
}

void Ballot::count(const std::vector<double>& sums, Saver& saver) {
  if (sums[kStop] > 0) stop_asked_ = true;
  if (sums[kSave] > 0) save_asked_ = true;
  if (sums[kWritten] == job_.size()) saver.note_all_written();
}

void Ballot::note_saved() {
  save_asked_ = false;
  saved_at_ = Clock::now();
}

bool Ballot::out_of_time(double step_seconds, Saver& saver) const {
  const std::chrono::duration<double, std::chrono::hours::period> limit(config_.max_hours);
  const std::chrono::duration<double> would_end_at(job_.seconds() + longest_gap_ + step_seconds +
                                                   saver.seconds_hidden());
  return limit.count() > 0 && would_end_at > limit;
}

}  // namespace shardvox::train
