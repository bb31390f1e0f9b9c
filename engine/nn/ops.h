// Differentiable ops over the fused kernels. Activations are [rows, features].
#pragma once

#include "engine/nn/linear.h"

namespace shardvox::nn {

/// silu(gate) * up, for rows that hold the gate and then up. Backward overwrites `gate_up`, so
/// nothing else may use it. `dropout` is Linear::input_dropout() of the layer that follows.
Activation swiglu(const at::Tensor& gate_up, std::optional<Dropout> dropout = {});

/// gelu(linear(x)), with the bias added in GELU's kernel.
at::Tensor linear_gelu(const Linear& linear, const Activation& x, const at::Tensor& row_keys = {});

/// gelu(x + bias), with the bias along the last dimension. It overwrites `x`, so nothing else may
/// use that.
at::Tensor bias_gelu(const at::Tensor& x, const Parameter& bias);

/// x + the table's `rows`. A row may come many times, so its gradient is summed in fp32.
at::Tensor add_rows(const at::Tensor& x, const Parameter& table, const at::Tensor& rows);

}  // namespace shardvox::nn
