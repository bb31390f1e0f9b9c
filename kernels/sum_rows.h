#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Adds all rows of x to `sum`, in a fixed order. This is a bias's gradient.
struct SumRows {
  Input x;  ///< [rows, width], its rows `stride` elements apart
  std::int64_t stride;
  float* sum;  ///< [width]
  std::int64_t rows;
  std::int64_t width;
  /// A GPU needs one launch, whose blocks are as few as the columns. Beyond kTall rows it is better
  /// given [kParts, width] here, to fill the card and add the parts in a second.
  float* scratch = nullptr;

  static constexpr std::int64_t kTall = 8192;
  static constexpr std::int64_t kParts = 128;
};

void run_cpu(const SumRows& op);
void run_cuda(const SumRows& op, void* stream);

}  // namespace shardvox::kernels
