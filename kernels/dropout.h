#pragma once

#include "kernels/kernel.h"
#include "kernels/random.h"

namespace shardvox::kernels {

/// Zeroes a share `rate` of x and scales up the rest. Whether an element stays depends on its
/// row's key, `key` and its column alone, so it is the same on any device and in any batch.
struct Dropout {
  Input x;   ///< [rows, width]
  Output y;  ///< may be x itself
  const std::uint64_t* row_keys;
  std::uint64_t key;
  std::int64_t rows;
  std::int64_t width;
  float rate;  ///< in [0, 1)

  /// An element stays if the top 24 bits of its draw reach this.
  SHARDVOX_HOST_DEVICE std::uint32_t threshold() const {
    return static_cast<std::uint32_t>(rate * 0x1p24F);
  }
};

void run_cpu(const Dropout& op);
void run_cuda(const Dropout& op, void* stream);

}  // namespace shardvox::kernels
