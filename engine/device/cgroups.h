#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace shardvox::device {

struct Cgroup {
  std::filesystem::path folder;
  bool is_version_1;
};

/// This process's control groups for a controller, such as "memory", and all the groups above them.
/// A limit may be on any: Slurm's is on the job's. `root` stands for "/".
std::vector<Cgroup> own_cgroups(std::string_view controller, const std::filesystem::path& root);

/// The CPUs' worth of time that this process's control groups allow, or 0 if they set no limit.
double read_cpu_quota(const std::filesystem::path& root = "/");

}  // namespace shardvox::device
