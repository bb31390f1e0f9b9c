// A bias [width] on each row of [rows, width], fused with what comes next to it.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Each row of y becomes the bias, for a product to add onto.
struct FillBias {
  Input bias;
  Output y;
  std::int64_t rows;
  std::int64_t width;
};

/// y = gelu(x + bias), in the exact form: z Phi(z), with Phi the normal distribution function.
struct BiasGelu {
  Input x;
  Input bias;  ///< optional
  Output y;    ///< may be x itself
  std::int64_t rows;
  std::int64_t width;
};

/// dx = dy (Phi(z) + z phi(z)), with z = x + bias and phi the normal density.
struct BiasGeluBackward {
  Input x;
  Input bias;
  Input dy;
  Output dx;  ///< may be x itself
  std::int64_t rows;
  std::int64_t width;
};

inline constexpr float kInverseSqrtTwo = 0.70710678119F;
inline constexpr float kInverseSqrtTwoPi = 0.39894228040F;

void run_cpu(const FillBias& op);
void run_cuda(const FillBias& op, void* stream);
void run_cpu(const BiasGelu& op);
void run_cuda(const BiasGelu& op, void* stream);
void run_cpu(const BiasGeluBackward& op);
void run_cuda(const BiasGeluBackward& op, void* stream);

}  // namespace shardvox::kernels
