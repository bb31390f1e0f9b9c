// Plain RMSNorm, as a case of norm.h.
#pragma once

#include "kernels/norm.h"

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

  operator Norm() const {
    return {x, weight, {}, y, {}, {}, nullptr, inverse_rms, rows, width, eps};
  }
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

  static constexpr std::int64_t kParts = NormBackward::kParts;

  operator NormBackward() const {
    return {x, weight, nullptr, inverse_rms, dy, residual, dx, dweight, scratch, rows, width};
  }
};

}  // namespace shardvox::kernels
