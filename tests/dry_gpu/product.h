// A call to cuBLAS, whose matrices are column-major.
#pragma once

#include <library_types.h>

#include <cstdint>

namespace dry_gpu {

/// As it is stored.
struct Matrix {
  const void* data;
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t batch_stride = 0;
  bool transposed = false;  ///< the product uses its transpose
};

/// c = alpha a b + beta c + bias, for each of `batches`.
struct Product {
  Matrix a;
  Matrix b;
  Matrix c;
  double alpha;
  double beta;
  int batches = 1;
  const void* bias = nullptr;  ///< a value for each row of c, in its type
};

}  // namespace dry_gpu
