#pragma once

#include <cmath>

#include "kernels/kernel.h"
#include "kernels/squared_norm.h"

namespace shardvox::kernels {

/// One pass that unscales and clips the gradient, updates the weight and both moments, and writes
/// the low-precision copy. It changes nothing if the gradient's norm is flagged as non-finite.
struct AdamW {
  float* weight;
  const float* gradient;
  float* mean;
  float* variance;
  Output copy;  ///< optional
  std::int64_t count;
  const NormTotals* norm;  ///< of the whole scaled gradient, in the device's memory
  double unscale;          ///< the true gradient is the stored one times this
  double max_norm;         ///< 0 for no clipping
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  bool decoupled;     ///< AdamW's decay; otherwise Adam's, which is added to the gradient
  std::int64_t step;  ///< counts updates from 1
};

/// The op's scalars, formed in fp64 and rounded once.
struct AdamWFactors {
  float keep;  ///< AdamW's factor on the weight: 1 - lr * weight_decay
  float pull;  ///< Adam's L2 coefficient: the gradient gains this times the weight
  float mean_rate;
  float variance_keep;
  float variance_rate;
  float step_size;
  float inverse_root_bias;
  float eps;

  explicit AdamWFactors(const AdamW& op)
      : keep(static_cast<float>(op.decoupled ? 1 - op.lr * op.weight_decay : 1)),
        pull(static_cast<float>(op.decoupled ? 0 : op.weight_decay)),
        mean_rate(static_cast<float>(1 - op.beta1)),
        variance_keep(static_cast<float>(op.beta2)),
        variance_rate(static_cast<float>(1 - op.beta2)),
        step_size(static_cast<float>(op.lr / (1 - std::pow(op.beta1, op.step)))),
        inverse_root_bias(static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, op.step)))),
        eps(static_cast<float>(op.eps)) {}
};

/// Unscaling and clipping as one factor. The 1e-6 is that of PyTorch's clip_grad_norm_.
SHARDVOX_HOST_DEVICE inline float gradient_factor(const AdamW& op) {
  const double clip = op.max_norm / (sqrt(op.norm->squares) * op.unscale + 1e-6);
  return static_cast<float>(op.max_norm > 0 && clip < 1 ? op.unscale * clip : op.unscale);
}

void run_cpu(const AdamW& op);
void run_cuda(const AdamW& op, void* stream);

}  // namespace shardvox::kernels
