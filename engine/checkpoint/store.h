#pragma once

#include <future>

#include "engine/checkpoint/config.h"
#include "engine/checkpoint/mirror.h"
#include "engine/checkpoint/ranking.h"
#include "engine/comm/job.h"

namespace shardvox::checkpoint {

/// A run's `checkpoints/`. Every rank writes its own file, and rank 0 alone renames and deletes.
/// All ranks must make the same calls.
class Store {
 public:
  /// `scratch` is a folder of this job's own, in `run`.
  Store(Config config, const fs::path& run, fs::path scratch, comm::Job& job);

  const fs::path& folder() const { return folder_; }

  /// The checkpoint to resume from, checked against its checksums. It changes no checkpoint.
  std::optional<Checkpoint> find_start();
  /// Sets aside any checkpoints past `step`, which the run is about to replace.
  void continue_from(int64_t step);
  /// Links or copies the best checkpoints of the run that `start` is from, up to its step, into
  /// this one. Returns whether `start` was among them.
  bool take_best_before(const Checkpoint& start);
  void start_mirror(const std::string& run_id);

  /// Starts writing this rank's pieces in the background. They must not change until finish().
  void begin(Contents contents, Weights pieces);
  /// Whether a checkpoint was begun, and has not been finished.
  bool is_pending() const { return pending_.has_value(); }
  /// Whether a checkpoint was begun, and finish() would not have to wait for this rank.
  bool part_is_written() const {
    return pending_ &&
           pending_->part.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  /// Waits for the writing, makes the checkpoint visible, and prunes. Does nothing if none was
  /// begun.
  void finish();
  /// What the slowest rank spent on the last checkpoint, if this job has finished one.
  std::optional<double> seconds_of_last_save() const { return seconds_of_last_save_; }
  /// Replaces some fields of a finished checkpoint's index, and prunes.
  void amend(int64_t step, const Json& fields);

  /// Whether a checkpoint with these scores would be kept as one of the best.
  bool would_keep(const std::vector<Score>& scores);

  /// Waits for the mirror, and throws if that does not come to hold the checkpoints.
  void flush();

 private:
  struct WrittenPart {
    std::uint64_t checksum;
    double seconds;
  };
  struct Pending {
    Contents contents;
    fs::path folder;
    std::future<WrittenPart> part;
  };

  /// What is wrong with a checkpoint, which all ranks check together.
  std::string find_damage(const fs::path& folder);
  std::optional<Checkpoint> newest_sound(const std::vector<std::string>& folders);
  void commit(const Pending& pending, const std::vector<std::string>& sums);
  /// Removes the checkpoints that are not to be kept, and tells the mirror.
  void prune();
  /// Moves a checkpoint out of the run's way, and returns where it went.
  fs::path set_aside(const fs::path& checkpoint);

  Config config_;
  fs::path folder_;
  fs::path scratch_;
  comm::Job& job_;
  std::optional<Pending> pending_;
  std::optional<double> seconds_of_last_save_;
  std::optional<Mirror> mirror_;
};

}  // namespace shardvox::checkpoint
