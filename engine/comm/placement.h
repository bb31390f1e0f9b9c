#pragma once

#include <string>
#include <vector>

namespace shardvox::comm {

/// How a job's ranks lie on its hosts. Each host has equally many.
struct Placement {
  int ranks = 1;
  int hosts = 1;
  /// Consecutive ranks are on different hosts, as with mpirun's `--map-by node`.
  bool round_robin = false;

  /// From each rank's host. If they follow neither order, or the hosts have unequal numbers, each
  /// rank counts as a host.
  static Placement of(const std::vector<std::string>& names);

  int ranks_per_host() const { return ranks / hosts; }
  int host_of(int rank) const { return round_robin ? rank % hosts : rank / ranks_per_host(); }
  int place_on_host(int rank) const { return round_robin ? rank / hosts : rank % ranks_per_host(); }
};

}  // namespace shardvox::comm
