// How many threads a rank should run.
#pragma once

#include <vector>

namespace shardvox::comm {

/// The CPUs that a process may run on; 0 is this process.
std::vector<int> allowed_cpus(int process);

/// The CPUs' worth of time that the container or the scheduler allows, or 0 if it sets no limit.
double cpu_quota();

struct CoreShare {
  int threads;
  int used;  ///< CPUs that any rank of the host may run on
};

/// A rank's share of its CPUs, given those of every rank on its host, itself included.
CoreShare share_cores(const std::vector<int>& own, const std::vector<std::vector<int>>& host,
                      double quota);

}  // namespace shardvox::comm
