#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Both fields are sums, so ranks combine theirs by adding.
struct NormTotals {
  double squares;
  double non_finite;  ///< not 0 after a NaN, an infinity, or a square too large for fp32
};

/// Adds the squares of `data` to `totals`. The same input always gives the same bits.
struct SquaredNorm {
  static constexpr std::int64_t kScratch = 1024;

  const float* data;
  std::int64_t count;
  NormTotals* totals;  ///< in the device's memory
  double* scratch;     ///< kScratch values; CUDA only
};

/// Adds partial sums of squares, such as SumChunks leaves, to `totals`, and sets them to zero.
struct TotalSquares {
  double* partial_sums;
  std::int64_t count;
  NormTotals* totals;
};

void run_cpu(const TotalSquares& op);
void run_cuda(const TotalSquares& op, void* stream);
void run_cpu(const SquaredNorm& op);
void run_cuda(const SquaredNorm& op, void* stream);

}  // namespace shardvox::kernels
