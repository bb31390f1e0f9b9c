#pragma once

#include "engine/nn/model.h"

namespace shardvox::nn {

/// The sequences that lie end to end in a packed batch.
struct Packing {
  Packing() = default;
  Packing(std::vector<int64_t> sizes, at::Device device);

  std::vector<int64_t> lengths;
  int64_t rows = 0;
  at::Tensor starts;  ///< int32 [sequences + 1], on the device
};

/// Softmax attention within each sequence. `q` is [rows, heads, head size]; `k` and `v` may have
/// fewer heads, each serving a group. Returns [rows, heads * head size].
at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const Packing& packing, bool causal);

/// Attention where `k` and `v` have other rows than `q`, as in cross-attention: the i-th sequence
/// of `queries` attends to the i-th of `keys`. With `causal` the two end together, so the last
/// query sees every key, and a sequence needs at least as many keys as queries.
at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const Packing& queries, const Packing& keys, bool causal);

/// Attention within one sequence, with `bias` ([heads, queries, keys]) added to its scores. The
/// others and the result are [heads, rows, head size].
at::Tensor attention_with_bias(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                               const at::Tensor& bias);

}  // namespace shardvox::nn
