#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Rotates element i of each head with element i + half, as Llama does.
struct Rope {
  Input x;  ///< [rows, heads, 2 * half], its rows `x_stride` elements apart
  std::int64_t x_stride;
  Output y;          ///< the same shape, contiguous
  const float* cos;  ///< [rows, half]
  const float* sin;
  std::int64_t rows;
  std::int64_t heads;
  std::int64_t half;
  float direction;  ///< 1, or -1 for the backward pass
};

void run_cpu(const Rope& op);
void run_cuda(const Rope& op, void* stream);

}  // namespace shardvox::kernels
