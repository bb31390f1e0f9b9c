#pragma once

#include "engine/base/byte_size.h"

namespace shardvox::zero {

/// A program that starts with `automatic` must replace it before it makes an engine.
enum class Precision : std::uint8_t { fp32, bf16, fp16, automatic };
enum class Offload : std::uint8_t { none, cpu, disk };

struct Config {
  enum class Reduce : std::uint8_t { automatic, all_to_all, library };
  enum class Moments : std::uint8_t { fp32, int8 };

  int64_t stage = 2;
  int64_t shard_ranks = 0;
  bool by_host = true;
  bool frozen_within_host = false;
  ByteSize resident_parameters;
  int64_t bucket_elements = 0;
  int64_t prefetch = 1;
  Reduce reduce = Reduce::automatic;
  bool reduce_in_fp32 = false;
  Precision precision = Precision::fp32;
  bool recompute = false;
  std::vector<std::string> recompute_units;
  bool unit_major = false;
  Offload offload_optimizer = Offload::none;
  Offload offload_parameters = Offload::none;
  fs::path offload_dir;
  Moments moments = Moments::fp32;
  bool poison = false;  ///< no setting: for tests, free buffers hold NaN

  bool shards_optimizer() const { return stage >= 1; }
  bool shards_gradients() const { return stage >= 2; }
  bool shards_parameters() const { return stage >= 3; }
  Offload offload_gradients() const {
    return shards_gradients() ? offload_optimizer : Offload::none;
  }
  /// A trainable weight is the smallest part of its state, so it leaves only if the rest does.
  Offload offload_of(bool trainable) const {
    return trainable && offload_optimizer == Offload::none ? Offload::none : offload_parameters;
  }
  /// A CPU wants a bucket that stays in its cache, and a GPU one that hides a launch's latency.
  int64_t bucket(bool cuda) const {
    if (bucket_elements > 0) return bucket_elements;
    return cuda ? 1 << 25 : 1 << 22;
  }

  void describe(Settings& settings);
  /// The keys that matter when nothing trains.
  void describe_inference(Settings& settings);
  void describe_precision(Settings& settings);
  /// Throws InputError if keys contradict each other or the number of ranks.
  void check(int ranks) const;
};

}  // namespace shardvox::zero
