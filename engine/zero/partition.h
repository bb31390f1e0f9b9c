#pragma once

#include "engine/zero/config.h"
#include "engine/zero/stash.h"

namespace shardvox::zero {

inline constexpr int64_t kFloatBytes = sizeof(float);

/// Which elements a rank keeps, and in what form. It follows from the model and the config alone.
///
/// Ranks form groups of shard_ranks. A group holds each block once, in shards, and the ranks that
/// hold the same shard in different groups are its replicas.
struct Partition {
  Partition(const nn::Model& model, const Config& settings, bool on_gpu, int own_rank, int ranks)
      : config(settings),
        cuda(on_gpu),
        rank(own_rank),
        shards(config.shard_ranks > 0 ? static_cast<int>(config.shard_ranks) : ranks),
        replicas(ranks / shards),
        type(std::array{at::kFloat, at::kBFloat16, at::kHalf}.at(
            static_cast<std::size_t>(config.precision))),
        blocks(
            lay_out(model, config.bucket(cuda), ranks, config.moments == Config::Moments::int8)) {
    config.check(ranks);
  }

  Range shard(std::size_t block) const { return blocks[block].whole().part(rank % shards, shards); }
  /// The part of the shard for which no other rank answers: in norms, checksums and checkpoints.
  Range unique(std::size_t block) const { return shard(block).part(rank / shards, replicas); }
  Range kept(std::size_t block, bool sharded) const {
    return sharded ? shard(block) : blocks[block].whole();
  }
  Range parameter_range(std::size_t block) const { return kept(block, config.shards_parameters()); }
  Range gradient_range(std::size_t block) const { return kept(block, config.shards_gradients()); }
  Range optimizer_range(std::size_t block) const { return kept(block, config.shards_optimizer()); }

  Format parameter_format(std::size_t block) const { return {type, blocks[block].code}; }
  Format moment_format(kernels::Code code) const {
    return {at::kFloat, config.moments == Config::Moments::int8 ? code : kernels::Code::none};
  }

  bool reduces_by_library() const {
    return config.reduce == Config::Reduce::library ||
           (config.reduce == Config::Reduce::automatic && cuda &&
            (config.reduce_in_fp32 || type == at::kFloat));
  }
  Format wire_format() const {
    return {config.reduce_in_fp32 || reduces_by_library() ? at::kFloat : type};
  }

  const Config config;
  const bool cuda;
  const int rank;
  const int shards;
  const int replicas;
  const at::ScalarType type;  ///< of the computation
  const std::vector<Block> blocks;
};

}  // namespace shardvox::zero
