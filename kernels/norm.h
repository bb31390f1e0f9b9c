// RMSNorm and LayerNorm over each row of [rows, width], fused with a residual connection's adds.
#pragma once

#include "kernels/dropout.h"

namespace shardvox::kernels {

/// y = (x - mean) / sqrt(mean((x - mean)^2) + eps) * weight + bias.
struct Norm {
  Input x;
  Input weight;
  Input bias;  ///< optional
  Output y;
  /// Optional: x + branch. The norm is then that of this sum, as it is stored.
  Output sum;
  Input branch;        ///< optional, and only with `sum`
  float* mean;         ///< [rows], written for the backward pass. Null takes it as 0: RMSNorm
  float* inverse_rms;  ///< [rows], written for the backward pass
  std::int64_t rows;
  std::int64_t width;
  float eps;
  MultiDropout dropout{};  ///< optional: of y, in the same launch

  SHARDVOX_HOST_DEVICE Input normalised() const { return sum.data == nullptr ? x : Input(sum); }
};

/// The bias's gradient is SumRows of dy.
struct NormBackward {
  Input x;
  Input weight;
  const float* mean;
  const float* inverse_rms;
  Input dy;
  Input dresidual;  ///< optional: the gradient that bypassed the norm, added to dx
  Output dx;
  float* dweight;  ///< optional; added to
  float* scratch;  ///< [kParts, width] if dweight is given
  std::int64_t rows;
  std::int64_t width;
  /// Optional: the forward op with no sum, which makes y again first. Its dropout may add to dy.
  Norm rebuild{};

  /// dweight is summed in up to this many interleaved parts, whatever the thread count.
  static constexpr std::int64_t kParts = 64;
};

void run_cpu(const Norm& op);
void run_cuda(const Norm& op, void* stream);
void run_cpu(const NormBackward& op);
void run_cuda(const NormBackward& op, void* stream);

}  // namespace shardvox::kernels
