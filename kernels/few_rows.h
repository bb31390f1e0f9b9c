// A linear layer's product for a few rows, as in decoding. For the CPU alone: a GPU has cuBLAS.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// out = keep * out + x weights^T. If `keep` is 0, `out` is not read.
///
/// Product first transposes the weights into panels, which a few rows cannot repay. This reads them
/// once, where they lie and in any type.
struct FewRowsProduct {
  /// With more rows than this, Product is faster.
  static constexpr std::int64_t kMostRows = 48;

  const float* x;  ///< [rows, depth]
  Input weights;   ///< [columns, depth]
  float* out;      ///< [rows, columns]
  std::int64_t out_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  float keep = 0;
};

/// A row's result depends neither on the other rows nor on the number of threads.
void run_cpu(const FewRowsProduct& op);

}  // namespace shardvox::kernels
