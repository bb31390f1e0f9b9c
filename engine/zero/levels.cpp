#include "engine/zero/levels.h"

#include <algorithm>
#include <set>

namespace shardvox::zero {
namespace {

/// Each peer of an exchange costs a connection, its buffers and a smaller message. Two levels send
/// the bytes that one would.
constexpr int kMostRemotePeers = 16;

bool spans_hosts(const Level& level, const comm::Placement& placement) {
  if (placement.hosts == 1 || level.size == 1) return false;
  if (placement.round_robin) return level.stride % placement.hosts != 0;
  return placement.ranks_per_host() % (level.stride * level.size) != 0;
}

void add_in_factors(Level level, std::vector<Level>& levels) {
  while (level.size > kMostRemotePeers) {
    int factor = kMostRemotePeers;
    while (level.size % factor != 0) factor -= 1;
    if (factor == 1) break;
    levels.push_back(level);
    levels.back().size = factor;
    level.stride *= factor;
    level.size /= factor;
  }
  levels.push_back(level);
}

}  // namespace

std::vector<Level> plan_levels(const comm::Placement& placement, int shards, bool by_host) {
  // Each of these strides divides the next.
  std::set strides{1, shards, placement.ranks};
  const int host_stride = placement.round_robin ? placement.hosts : placement.ranks_per_host();
  if (by_host && (host_stride % shards == 0 || shards % host_stride == 0))
    strides.insert(host_stride);

  std::vector<Level> levels;
  if (shards == 1) levels.emplace_back();
  for (auto stride = strides.begin(); *stride < placement.ranks; ++stride) {
    Level level{.stride = *stride, .size = *std::next(stride) / *stride};
    level.between_hosts = spans_hosts(level, placement);
    level.replicates = *stride >= shards;
    if (by_host && level.between_hosts) {
      add_in_factors(level, levels);
    } else {
      levels.push_back(level);
    }
  }
  std::ranges::stable_sort(levels, {}, [](const Level& level) {
    return std::pair{level.replicates, level.between_hosts};
  });
  return levels;
}

}  // namespace shardvox::zero
