#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tests/dry_gpu/order.h"

namespace dry_gpu {

/// From a kernel's first argument to the buffers that it uses.
using AccessReader = std::function<std::vector<Access>(const void*)>;

/// For a kernel's demangled name. Empty for LibTorch's kernels, whose buffers cannot be known. One
/// of Shardvox's that has no entry is a fault.
AccessReader access_reader(std::string_view kernel);

}  // namespace dry_gpu
