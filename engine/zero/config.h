#pragma once

#include "engine/base/settings.h"

namespace shardvox::zero {

enum class Precision : std::uint8_t { fp32, bf16, fp16 };

struct Config {
  enum class Reduce : std::uint8_t { automatic, all_to_all, library };

  int64_t stage = 2;
  int64_t bucket_elements = 0;
  int64_t prefetch = 1;
  Reduce reduce = Reduce::automatic;
  bool reduce_in_fp32 = false;
  Precision precision = Precision::fp32;
  bool poison = false;  ///< for tests: pooled buffers start as NaN

  bool shards_optimizer() const { return stage >= 1; }
  bool shards_gradients() const { return stage >= 2; }
  bool shards_parameters() const { return stage >= 3; }

  /// A CPU wants a bucket that stays in its cache, and a GPU one that hides a launch's latency.
  int64_t bucket(bool cuda) const {
    if (bucket_elements > 0) return bucket_elements;
    return cuda ? 1 << 25 : 1 << 22;
  }

  void describe(Settings& settings) {
    settings
        .add(
            "zero.stage", stage,
            "0 shards nothing, 1 the optimizer state, 2 also the gradients, 3 also the parameters.")
        .between(0, 3);
    settings
        .add("zero.bucket_elements", bucket_elements,
             "The most elements in one collective, unless a single layer's matrix is larger; 0 is "
             "4 Mi on a CPU and 32 Mi on a GPU.")
        .at_least(0);
    settings.add("zero.prefetch", prefetch, "How many gathers stage 3 starts ahead of their use.")
        .at_least(0);
    settings.add(
        "zero.reduce", reduce, {"auto", "all_to_all", "library"},
        "The reduce-scatter: an exchange of chunks that are then summed in fp32, or MPI's or "
        "NCCL's own in fp32. `auto` takes NCCL's for fp32 gradients, and the exchange otherwise.");
    settings.add("zero.reduce_in_fp32", reduce_in_fp32,
                 "Send gradients as fp32 also when computing in 16 bits.");
    describe_precision(settings);
  }

  void describe_precision(Settings& settings) {
    settings.add(
        "train.precision", precision, {"fp32", "bf16", "fp16"},
        "The type of the computation. Master weights, moments and gradient sums stay fp32.");
  }
};

}  // namespace shardvox::zero
