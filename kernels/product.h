// A matrix product for the CPU alone: a GPU has cuBLAS.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// How a matrix lies in memory.
struct MatrixStrides {
  std::int64_t stride;      ///< elements from one row to the next
  bool transposed = false;  ///< `stride` is from one column to the next instead
};

/// out = keep * out + scale * a b. If `keep` is 0, `out` is not read.
struct Product {
  const float* a;  ///< [rows, depth]
  MatrixStrides a_layout;
  const float* b;  ///< [depth, columns]
  MatrixStrides b_layout;
  float* out;  ///< [rows, columns]
  std::int64_t out_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  float keep = 0;
  float scale = 1;
};

/// An element's sum is formed in the same order on any number of threads.
void run_cpu(const Product& op);

}  // namespace shardvox::kernels
