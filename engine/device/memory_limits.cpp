#include "engine/device/memory_limits.h"

#include <algorithm>
#include <fstream>

#include "engine/device/cgroups.h"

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

/// The names in one version of control groups. `used` and `shared` are memory that is not cache.
struct CgroupFiles {
  const char* limit;
  const char* used;
  const char* shared;
};

constexpr CgroupFiles kVersion1{"memory.limit_in_bytes", "total_rss", "total_shmem"};
constexpr CgroupFiles kVersion2{"memory.max", "anon", "shmem"};

void apply_limit(const Cgroup& group, HostMemory& memory) {
  const CgroupFiles& files = group.is_version_1 ? kVersion1 : kVersion2;
  std::int64_t limit = 0;
  std::ifstream(group.folder / files.limit) >> limit;  // "max" reads as 0
  if (limit == 0) return;
  const fs::path table = group.folder / "memory.stat";
  const std::int64_t used = read_field(table, files.used) + read_field(table, files.shared);
  memory.limit = std::min(memory.limit, limit);
  memory.available = std::min(memory.available, limit - used);
}

}  // namespace

std::int64_t read_proc_bytes(const fs::path& path, std::string_view field) {
  constexpr std::int64_t kKiB = 1024;
  return read_field(path, field) * kKiB;
}

HostMemory read_host_memory(const fs::path& root) {
  HostMemory memory{read_proc_bytes(root / "proc/meminfo", "MemTotal:"),
                    read_proc_bytes(root / "proc/meminfo", "MemAvailable:")};
  for (const Cgroup& group : own_cgroups("memory", root)) apply_limit(group, memory);
  return memory;
}

}  // namespace shardvox::device
