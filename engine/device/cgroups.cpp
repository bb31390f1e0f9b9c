#include "engine/device/cgroups.h"

#include <fmt/format.h>

#include <fstream>

#include "engine/base/files/file.h"

namespace shardvox::device {

std::vector<Cgroup> own_cgroups(std::string_view controller, const fs::path& root) {
  std::vector<Cgroup> found;
  // A line is "number:controllers:group", and version 2 names no controller.
  std::ifstream lines(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    const bool is_version_1 = !controllers.empty();
    const bool has_controller =
        ("," + controllers + ",").find(fmt::format(",{},", controller)) != std::string::npos;
    if (is_version_1 && !has_controller) continue;
    fs::path folder = root / "sys/fs/cgroup" / (is_version_1 ? controller : "");
    for (const fs::path& name : fs::path(".") / fs::path(group).relative_path()) {
      folder /= name;
      found.push_back({folder, is_version_1});
    }
  }
  return found;
}

double read_cpu_quota(const fs::path& root) {
  double least = 0;
  for (const auto& [folder, is_version_1] : own_cgroups("cpu", root)) {
    double quota = 0;  // with no limit it is -1 or "max", which reads as 0
    double period = 0;
    if (is_version_1) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    } else {
      std::ifstream(folder / "cpu.max") >> quota >> period;
    }
    if (quota > 0 && period > 0 && (least == 0 || quota / period < least)) least = quota / period;
  }
  return least;
}

}  // namespace shardvox::device
