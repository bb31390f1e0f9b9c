#pragma once

#include <string>
#include <vector>

namespace shardvox::comm {

inline constexpr const char* kIrregularPlacement =
    "The hosts have unequal numbers of ranks, or have them in no order, so bytes will cross the "
    "network several times. Give each host equally many.";

/// How a job's ranks lie on its hosts. Each host has equally many.
struct Placement {
  int ranks = 1;
  int hosts = 1;
  /// Consecutive ranks are on different hosts, as with mpirun's `--map-by node`.
  bool round_robin = false;
  /// The real hosts have unequal numbers, or follow neither order, so each rank counts as a host.
  bool irregular = false;

  /// The placement of ranks whose hosts have these names.
  static Placement of(const std::vector<std::string>& names);

  int ranks_per_host() const { return ranks / hosts; }
  int host_of(int rank) const { return round_robin ? rank % hosts : rank / ranks_per_host(); }
  int place_on_host(int rank) const { return round_robin ? rank / hosts : rank % ranks_per_host(); }
};

}  // namespace shardvox::comm
