#pragma once

#include "engine/checkpoint/store.h"
#include "engine/train/config.h"
#include "engine/zero/engine.h"

namespace shardvox::train {

/// Keeps a checkpoint that is being written apart from the updates that follow it.
///
/// Written from the live state, it must be complete before the next update. Written from a
/// snapshot, it goes on beside later steps, and is completed once every rank says that its part is
/// on disk. All ranks must make the same calls.
class Saver {
 public:
  Saver(checkpoint::Store& store, zero::Engine& engine, comm::Runtime& runtime,
        const Config& config);

  /// The last update must have finished. `is_last` says that no other will follow.
  void begin(checkpoint::Contents contents, bool is_last);
  /// Returns once the state may change.
  void before_update();

  /// Whether this rank's part is on the disk, which it tells the others with each step.
  bool part_is_written() const { return store_.part_is_written(); }
  /// Notes that every rank's part is written.
  void note_all_written() { all_written_ = true; }

  /// What a stop would spend on writing, beyond what the steps so far have included.
  double seconds_hidden();

  /// What a checkpoint costs: as measured or, before the first, by its size.
  double seconds_to_save() const;

 private:
  enum class Memory : std::uint8_t { not_asked_for_yet, held, none };

  /// Whether every rank has found the memory for a snapshot.
  bool prepare_snapshot();

  checkpoint::Store& store_;
  zero::State& state_;
  comm::Job& job_;
  Memory snapshot_memory_;
  // Of the checkpoint last begun.
  bool from_snapshot_ = false;
  bool all_written_ = false;
  std::chrono::steady_clock::time_point begun_at_;
  double longest_write_ = 0;  ///< in seconds, from a snapshot
};

}  // namespace shardvox::train
