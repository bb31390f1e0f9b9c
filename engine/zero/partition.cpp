#include "engine/zero/partition.h"

#include "engine/base/error.h"
#include "engine/zero/residency.h"

namespace shardvox::zero {
namespace {

Config checked(Config config, const comm::Placement& placement) {
  config.check(placement.ranks);
  if (config.frozen_within_host && placement.irregular)
    throw InputError("zero.frozen_within_host needs equally many ranks on each host, in order");
  return config;
}

}  // namespace

at::ScalarType type_of(Precision precision) {
  constexpr std::array kTypes{at::kFloat, at::kBFloat16, at::kHalf};
  return kTypes.at(static_cast<std::size_t>(precision));
}

Partition::Partition(const nn::Model& model, const Config& settings, bool on_gpu, int own_rank,
                     const comm::Placement& where)
    : config(checked(settings, where)),
      cuda(on_gpu),
      rank(own_rank),
      placement(where),
      shards(config.shard_ranks > 0 ? static_cast<int>(config.shard_ranks) : where.ranks),
      replicas(where.ranks / shards),
      levels(plan_levels(where, shards, config.by_host)),
      shard_levels(static_cast<int>(std::ranges::count(levels, false, &Level::replicates))),
      type(type_of(config.precision)),
      blocks(plan_residency(
          lay_out(model, config.bucket(cuda), where.ranks, config.moments == Config::Moments::int8),
          model, config, type, std::span(levels).first(shard_levels))) {}

Range Partition::part(std::size_t block, int depth) const {
  Range range = blocks[block].whole();
  for (const Level& level : std::span(levels).first(depth))
    range = range.part(level.position_of(rank), level.size);
  return range;
}

Traffic Partition::traffic(std::size_t block, Format format, LevelRange among) const {
  Traffic sum;
  for (int depth = among.first; depth < among.end; ++depth) {
    const Level& level = levels[depth];
    if (level.size == 1) continue;
    const int64_t bytes = (level.size - 1) * format.bytes(part(block, depth + 1).count);
    (level.between_hosts ? sum.between_hosts : sum.within_host) += bytes;
    sum.collectives += 1;
  }
  return sum;
}

Traffic Partition::traffic_to_fetch(std::size_t block) const {
  return traffic(block, parameter_format(block), {0, blocks[block].depth});
}

Traffic Partition::traffic_to_reduce(std::size_t block) const {
  return traffic(block, comm_format(), sharding());
}

Traffic Partition::traffic_to_replicate(std::size_t block) const {
  const Format sums;
  Traffic sum = traffic(block, comm_format(), replication());
  sum += traffic(block, sums, replication());
  if (!config.shards_optimizer()) sum += traffic(block, sums, sharding());
  return sum;
}

Traffic Partition::traffic_to_publish(std::size_t block) const {
  if (!config.shards_optimizer()) return {};
  return traffic(block, parameter_format(block), {blocks[block].depth, shard_levels});
}

}  // namespace shardvox::zero
