#pragma once

#include "engine/nn/dropout.h"

namespace shardvox::tests {

/// The factors by which dropout multiplies [rows, width] under one key: 0, or 1 / (1 - rate).
inline at::Tensor dropout_mask(int64_t width, const at::Tensor& row_keys, std::uint64_t key,
                               double rate) {
  nn::Dropout dropout{row_keys, {key}, rate};
  dropout.apply(at::ones({row_keys.size(0), width}, row_keys.device()));
  return dropout.copies[0];
}

}  // namespace shardvox::tests
