#pragma once

#include "data/corpus/config.h"

namespace shardvox::data {

/// An utterance, as the sampler sees it.
struct Item {
  std::uint32_t index;  ///< among the utterances of all of a corpus's manifests, end to end
  std::int32_t samples;

  double seconds() const { return static_cast<double>(samples) / kSampleRate; }
  bool operator==(const Item&) const = default;
};

/// What an epoch draws from.
struct Pool {
  /// The utterances with indices from `first` up to `end`.
  struct Span {
    std::uint32_t first;
    std::uint32_t end;
    double weight = 1;
    bool is_row_group = false;  ///< a shard that is read whole, and then in any order
  };

  std::vector<Item> items;       ///< in order of index
  std::vector<Span> weights;     ///< cover every item, in order
  std::vector<Span> shards;      ///< the tars and row groups, in order
  std::size_t open_shards = 16;  ///< how many an epoch draws from at a time
};

/// The global batches of one epoch. They follow from the seed and the durations alone, so no rank
/// count changes them.
class Epoch {
 public:
  Epoch(const Pool& pool, const DataConfig& config, std::uint64_t seed, int64_t number);

  /// Drops the first `done` batches, and cuts the rest anew as `config` says.
  void rebatch_after(int64_t done, const DataConfig& config);

  int64_t size() const { return std::ssize(batches_); }
  std::span<const Item> operator[](int64_t batch) const {
    return std::span(order_).subspan(batches_[batch].first, batches_[batch].second);
  }

 private:
  void draw(const Pool& pool, std::uint64_t key);
  void cut(const DataConfig& config);

  std::vector<Item> order_;
  std::vector<std::pair<std::size_t, std::size_t>> batches_;  ///< where each starts, and its size
};

}  // namespace shardvox::data
