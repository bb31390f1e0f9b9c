#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Both fields are sums, so ranks combine theirs by adding.
struct NormTotals {
  double squares;
  double non_finite;  ///< above 0 after a NaN, an infinity, or a square too large for fp32
};

/// Adds the squares of `data` to `totals`. The same input always gives the same bits.
struct SquaredNorm {
  static constexpr std::int64_t kScratch = 1024;

  const float* data;
  std::int64_t count;
  NormTotals* totals;  ///< in the device's memory
  double* scratch;     ///< kScratch values; CUDA only
};

void run_cpu(const SquaredNorm& op);
void run_cuda(const SquaredNorm& op, void* stream);

}  // namespace shardvox::kernels
