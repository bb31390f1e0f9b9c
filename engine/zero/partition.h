#pragma once

#include "engine/zero/config.h"
#include "engine/zero/levels.h"
#include "engine/zero/stash.h"

namespace shardvox::zero {

inline constexpr int64_t kFloatBytes = sizeof(float);

at::ScalarType type_of(Precision precision);

/// What a rank sends.
struct Traffic {
  int64_t within_host = 0;  ///< bytes
  int64_t between_hosts = 0;
  int64_t collectives = 0;

  int64_t bytes() const { return within_host + between_hosts; }
  Traffic& operator+=(const Traffic& more) {
    within_host += more.within_host;
    between_hosts += more.between_hosts;
    collectives += more.collectives;
    return *this;
  }
};

/// Which elements a rank keeps, and in what form. It follows from the model, the config and the
/// ranks' placement alone.
///
/// Ranks form groups of shard_ranks. A group holds each block once, in shards, and the ranks that
/// hold the same shard in different groups are its replicas.
struct Partition {
  Partition(const nn::Model& model, const Config& settings, bool on_gpu, int own_rank,
            const comm::Placement& where);

  LevelRange sharding() const { return {0, shard_levels}; }
  LevelRange replication() const { return {shard_levels, static_cast<int>(levels.size())}; }

  /// This rank's range of a block once that many levels have divided it.
  Range part(std::size_t block, int depth) const;
  Range shard(std::size_t block) const { return part(block, shard_levels); }
  /// The part of the shard for which no other rank answers: in norms, checksums and checkpoints.
  Range unique(std::size_t block) const { return part(block, replication().end); }
  Range kept(std::size_t block, bool sharded) const {
    return sharded ? shard(block) : blocks[block].whole();
  }
  /// A shard that is the whole gradient is summed where it is kept, unless that is off the device.
  bool shards_gradients() const {
    return config.shards_gradients() && (shards > 1 || config.offload_gradients() != Offload::none);
  }
  Range parameter_range(std::size_t block) const { return part(block, blocks[block].depth); }
  Range gradient_range(std::size_t block) const { return kept(block, shards_gradients()); }
  Range optimizer_range(std::size_t block) const { return kept(block, config.shards_optimizer()); }

  Offload parameter_offload(std::size_t block) const {
    return blocks[block].resident ? Offload::none : config.offload_parameters;
  }
  /// Whether each use of a block must first gather it or load it.
  bool is_fetched(std::size_t block) const {
    return blocks[block].depth > 0 || !blocks[block].resident;
  }

  Format parameter_format(std::size_t block) const { return {type, blocks[block].quantisation}; }
  Format moment_format(kernels::Quantisation quantisation) const {
    return {at::kFloat,
            config.moments == Config::Moments::int8 ? quantisation : kernels::Quantisation::none};
  }

  bool reduces_by_library() const {
    return config.reduce == Config::Reduce::library ||
           (config.reduce == Config::Reduce::automatic && cuda &&
            (config.reduce_in_fp32 || type == at::kFloat));
  }
  Format comm_format() const {
    const bool is_wide = config.reduce_in_fp32 || reduces_by_library() || type == at::kFloat;
    // Never fp16: a rank's partial sum could overflow it, and skip a step that one rank takes.
    return {is_wide ? at::kFloat : at::kBFloat16};
  }

  /// The traffic of gathering a block through some levels, or of reducing it.
  Traffic traffic(std::size_t block, Format format, LevelRange among) const;
  Traffic traffic_to_fetch(std::size_t block) const;
  /// The traffic of reducing a block's gradient into shards.
  Traffic traffic_to_reduce(std::size_t block) const;
  /// The traffic of giving a block's reduced gradient, once a step, to all the ranks that update
  /// the same elements.
  Traffic traffic_to_replicate(std::size_t block) const;
  /// The traffic of giving a block's new values to all the ranks that keep them.
  Traffic traffic_to_publish(std::size_t block) const;

  const Config config;
  const bool cuda;
  const int rank;
  const comm::Placement placement;
  const int shards;
  const int replicas;
  const std::vector<Level> levels;
  const int shard_levels;     ///< how many of them shard
  const at::ScalarType type;  ///< of the computation
  const std::vector<Block> blocks;
};

}  // namespace shardvox::zero
