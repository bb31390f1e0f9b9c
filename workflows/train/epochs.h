#pragma once

#include "engine/train/task.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// The batches of a run's epochs. If the batching changes within an epoch, what is left of that
/// epoch is cut anew, so that it still has each utterance once.
class Epochs {
 public:
  /// The arguments must outlive it.
  Epochs(const RunConfig& config, const data::Pool& pool) : config_(config), pool_(pool) {}

  /// The last epoch asked for is kept, since a large corpus takes a second to shuffle.
  std::shared_ptr<const data::Epoch> operator[](int64_t number) const;
  /// Whether the epoch after `number` has as many batches.
  bool next_has_same_size(int64_t number) const;

  /// For train::Task::state().
  Json state() const;
  /// For train::Task::resume().
  train::Position resume(const train::Resumption& from);

 private:
  /// Some batches that were trained on, and how they were made.
  struct Stretch {
    int64_t batches = 0;
    int64_t seed = 0;
    int64_t batch_size = 0;
    double batch_seconds = 0;
    bool shuffle = true;
    int64_t length_window = 0;

    data::DataConfig config() const;
    bool operator==(const Stretch&) const = default;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Stretch, batches, seed, batch_size, batch_seconds, shuffle,
                                   length_window)
  };

  data::Epoch make(int64_t number) const;

  const RunConfig& config_;
  const data::Pool& pool_;
  int64_t recut_epoch_ = -1;
  std::vector<Stretch> earlier_;  ///< of that epoch, under other settings than the config's
  mutable std::pair<int64_t, std::shared_ptr<const data::Epoch>> last_;
};

}  // namespace shardvox::asr
