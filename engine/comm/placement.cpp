#include "engine/comm/placement.h"

#include <set>

namespace shardvox::comm {
namespace {

bool describes(const Placement& placement, const std::vector<std::string>& names) {
  if (placement.ranks % placement.hosts != 0) return false;
  for (int rank = 0; rank < placement.ranks; ++rank) {
    const int host = placement.host_of(rank);
    const int first_rank = placement.round_robin ? host : host * placement.ranks_per_host();
    if (names[rank] != names[first_rank]) return false;
  }
  return true;
}

}  // namespace

Placement Placement::of(const std::vector<std::string>& names) {
  const int ranks = static_cast<int>(names.size());
  const int hosts = static_cast<int>(std::set(names.begin(), names.end()).size());
  for (const bool round_robin : {false, true}) {
    const Placement placement{ranks, hosts, round_robin};
    if (describes(placement, names)) return placement;
  }
  return {.ranks = ranks, .hosts = ranks, .irregular = true};
}

}  // namespace shardvox::comm
