// Rotary positions (RoPE). `cos` and `sin` are fp32 [rows, head size / 2].
#pragma once

#include "engine/nn/model.h"

namespace shardvox::nn {

/// What lies between a joint Q, K and V product and attention.
struct QkvHeads {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  const Parameter* q_norm = nullptr;  ///< the weights of RMSNorm on each head; both or neither
  const Parameter* k_norm = nullptr;
  double norm_eps = 0;

  /// Splits [rows, all heads * head_size] into Q, K and V, each [rows, its heads, head_size], with
  /// Q and K normed and rotated. It may overwrite `qkv`, so nothing else may use that.
  Tensors operator()(const at::Tensor& qkv, const at::Tensor& cos, const at::Tensor& sin) const;
};

}  // namespace shardvox::nn
