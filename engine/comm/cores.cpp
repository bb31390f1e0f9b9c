#include "engine/comm/cores.h"

#include <sched.h>

#include <algorithm>
#include <map>

#include "engine/device/cgroups.h"

namespace shardvox::comm {

std::vector<int> allowed_cpus(int process) {
  cpu_set_t set{};
  std::vector<int> cpus;
  if (sched_getaffinity(process, sizeof set, &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

double cpu_quota() {
  return device::read_cpu_quota();
}

CoreShare share_cores(const std::vector<int>& own, const std::vector<std::vector<int>>& host,
                      double quota) {
  std::map<int, int> users;
  for (const auto& cpus : host) {
    for (const int cpu : cpus) ++users[cpu];
  }
  double share = 0;
  for (const int cpu : own) share += 1.0 / users.at(cpu);
  if (quota > 0) share = std::min(share, quota / static_cast<double>(host.size()));
  constexpr double kRounding = 1e-6;  // three thirds must make a core
  return {std::max(1, static_cast<int>(share + kRounding)), static_cast<int>(users.size())};
}

}  // namespace shardvox::comm
