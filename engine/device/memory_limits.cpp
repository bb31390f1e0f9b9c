#include "engine/device/memory_limits.h"

#include <algorithm>
#include <fstream>

namespace shardvox::device {
namespace {

namespace fs = std::filesystem;

/// The number after the word `field` in one of the kernel's tables; 0 if there is none.
std::int64_t read_field(const fs::path& path, std::string_view field) {
  std::ifstream file(path);
  std::string word;
  while (file >> word && word != field) {
  }
  std::int64_t number = 0;
  file >> number;
  return number;
}

/// The files of one version of control groups. `used` and `shared` are memory that is not cache.
struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* used;
  const char* shared;
};

constexpr CgroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss",
                                "total_shmem"};
constexpr CgroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "anon", "shmem"};

/// A limit may be on the group or on any above it. Slurm's is on the job's.
void apply_limits(const fs::path& root, const CgroupFiles& files, const fs::path& group,
                  HostMemory& memory) {
  fs::path folder = root / files.mount;
  for (const fs::path& name : fs::path(".") / group.relative_path()) {
    folder /= name;
    std::int64_t limit = 0;
    std::ifstream(folder / files.limit) >> limit;  // "max" reads as 0
    if (limit == 0) continue;
    const fs::path table = folder / "memory.stat";
    const std::int64_t used = read_field(table, files.used) + read_field(table, files.shared);
    memory.limit = std::min(memory.limit, limit);
    memory.available = std::min(memory.available, limit - used);
  }
}

}  // namespace

std::int64_t read_proc_bytes(const fs::path& path, std::string_view field) {
  constexpr std::int64_t kKiB = 1024;
  return read_field(path, field) * kKiB;
}

HostMemory read_host_memory(const fs::path& root) {
  HostMemory memory{read_proc_bytes(root / "proc/meminfo", "MemTotal:"),
                    read_proc_bytes(root / "proc/meminfo", "MemAvailable:")};
  // A line is "number:controllers:group", and version 2 names no controller.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) apply_limits(root, kVersion2, group, memory);
    if (controllers == "memory") apply_limits(root, kVersion1, group, memory);
  }
  return memory;
}

}  // namespace shardvox::device
