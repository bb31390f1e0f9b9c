#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// y = x / sqrt(mean(x^2) + eps) * weight, over each row of [rows, width].
struct RmsNorm {
  Input x;
  Input weight;
  Output y;
  float* inverse_rms;  ///< [rows], written for the backward pass
  std::int64_t rows;
  std::int64_t width;
  float eps;
};

struct RmsNormBackward {
  Input x;
  Input weight;
  const float* inverse_rms;
  Input dy;
  Input residual;  ///< optional: the gradient that bypassed the norm, added to dx
  Output dx;
  float* dweight;  ///< optional; added to
  float* scratch;  ///< [kParts, width] if dweight is given
  std::int64_t rows;
  std::int64_t width;

  /// dweight is summed in this many interleaved parts, whatever the thread count.
  static constexpr std::int64_t kParts = 64;
};

void run_cpu(const RmsNorm& op);
void run_cuda(const RmsNorm& op, void* stream);
void run_cpu(const RmsNormBackward& op);
void run_cuda(const RmsNormBackward& op, void* stream);

}  // namespace shardvox::kernels
