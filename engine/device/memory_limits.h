// How much host memory this process may have, under a container's or a scheduler's limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace shardvox::device {

/// A host's memory, in bytes.
struct HostMemory {
  std::int64_t limit;
  std::int64_t available;  ///< free, or holding only cached files
};

/// Reads the host's and the control groups' figures. Tests give another `root`.
HostMemory read_host_memory(const std::filesystem::path& root = "/");

/// A field of a table such as /proc/meminfo.
std::int64_t read_proc_bytes(const std::filesystem::path& path, std::string_view field);

}  // namespace shardvox::device
