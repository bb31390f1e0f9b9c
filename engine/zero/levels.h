// A block is divided among the ranks in levels: first among those of a host, then each of those
// parts among the hosts. A reduction goes down the levels and a gather comes back up, so each byte
// leaves a host once.
#pragma once

#include "engine/comm/placement.h"

namespace shardvox::zero {

/// Sets of `size` ranks that lie `stride` apart, and divide a range between them.
struct Level {
  int stride = 1;
  int size = 1;
  bool between_hosts = false;
  /// The level's ranks keep copies of one shard, and divide it only to reduce it and to save it.
  bool replicates = false;

  int position_of(int rank) const { return rank / stride % size; }
  /// The first rank of the set that holds `rank`.
  int set_of(int rank) const { return rank - position_of(rank) * stride; }
  bool operator==(const Level&) const = default;
};

/// Consecutive levels, from `first` up to `end`.
struct LevelRange {
  int first = 0;
  int end = 0;
};

/// The levels for groups of `shards` consecutive ranks. The levels that shard come first, and there
/// is at least one. Without `by_host`, there is one to shard and at most one to replicate.
std::vector<Level> plan_levels(const comm::Placement& placement, int shards, bool by_host);

}  // namespace shardvox::zero
