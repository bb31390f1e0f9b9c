#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Both fields are sums, so ranks combine theirs by adding.
struct NormTotals {
  double squares;
  double non_finite;  ///< not 0 after a NaN, an infinity, or a square too large for fp32
};

/// Adds the squares of `data` to `totals`, for SumChunks on a CPU. The same input always gives the
/// same bits.
struct SquaredNorm {
  const float* data;
  std::int64_t count;
  NormTotals* totals;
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

}  // namespace shardvox::kernels
