// Differentiable ops over the fused kernels. Activations are [rows, features].
#pragma once

#include "engine/nn/linear.h"
#include "engine/nn/norm.h"
#include "engine/nn/rotary.h"

namespace shardvox::nn {

/// silu(gate) * up, for rows that hold the gate and then up. Backward overwrites `gate_up`, so
/// nothing else may use it.
Activation swiglu(const at::Tensor& gate_up);

/// gelu(linear(x)), with the bias added in GELU's kernel.
at::Tensor linear_gelu(const Linear& linear, const Activation& x, const at::Tensor& row_keys = {});

/// gelu(x + bias), with the bias along the last dimension. It overwrites `x`, so nothing else may
/// use that.
at::Tensor bias_gelu(const at::Tensor& x, const Parameter& bias);

/// Counter-based dropout, with no graph. The same keys give the same mask, which makes it its own
/// backward pass.
at::Tensor dropout(const at::Tensor& x, const at::Tensor& row_keys, std::uint64_t key, double rate);

/// The same with several masks in one launch: one for each of `keys`.
class DropoutMasks {
 public:
  static constexpr std::size_t kMost = 4;

  DropoutMasks(at::Tensor row_keys, std::vector<std::uint64_t> keys, double rate);

  /// [masks, rows, features]: x under each.
  at::Tensor apply(const at::Tensor& x) const;
  /// Adds each of `dy`, under its mask, to `dx`. Both are contiguous.
  void add_backward(const at::Tensor& dy, const at::Tensor& dx) const;

 private:
  at::Tensor row_keys_;
  std::vector<std::uint64_t> keys_;
  double rate_;
};

}  // namespace shardvox::nn
