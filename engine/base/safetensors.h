#pragma once

#include <cstdint>
#include <functional>

#include "engine/base/files/file.h"
#include "engine/base/weights.h"

namespace shardvox {

inline constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

/// Reads and checks the header; the tensors keep the file open. Reading one that is not F32, BF16
/// or F16 throws InputError.
Weights read_safetensors(const fs::path& path);

/// Streams the tensors into a new file, each as its own type, and returns the checksum of the file.
/// The file is on the disk on return.
std::uint64_t write_safetensors(const fs::path& path, const Weights& tensors);

}  // namespace shardvox
