// Differentiable ops over the fused kernels. Activations are [rows, features].
#pragma once

#include "engine/nn/linear.h"

namespace shardvox::nn {

struct Normed {
  Activation y;
  /// The input again. A residual connection that uses this has its gradient added inside the
  /// kernel.
  at::Tensor residual;
};

/// RMSNorm over each run of weight.count() elements.
Normed rms_norm(const at::Tensor& input, const Parameter& weight, double eps);

/// silu(gate) * up, for rows that hold the gate and then up. Backward overwrites `gate_up`, so
/// nothing else may use it.
Activation swiglu(const at::Tensor& gate_up);

/// Rotary positions on [rows, heads, head size]. `cos` and `sin` are fp32 [rows, head size / 2].
at::Tensor rope(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

/// Counter-based dropout, with no graph. The same keys give the same mask, which makes it its own
/// backward pass.
at::Tensor dropout(const at::Tensor& x, const at::Tensor& row_keys, std::uint64_t key, double rate);

}  // namespace shardvox::nn
