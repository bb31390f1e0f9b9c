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

}  // namespace shardvox::nn
