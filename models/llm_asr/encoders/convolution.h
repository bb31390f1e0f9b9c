// Convolutions over time, on sequences that lie end to end as [rows, channels]. A sequence's ends
// see zeros, never another sequence.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::asr {

/// A convolution that runs as a product, through a Linear whose inputs are {channels, taps}.
struct Conv1d {
  int64_t taps;
  int64_t stride;
  int64_t before = 0;  ///< rows of zeros before each sequence
  int64_t after = 0;

  int64_t outputs(int64_t rows) const {
    const int64_t padded = before + rows + after;
    return padded < taps ? 0 : (padded - taps) / stride + 1;
  }
  std::vector<int64_t> outputs(std::vector<int64_t> lengths) const;

  /// The rows that each output reads: [outputs, channels * taps].
  at::Tensor patches(const at::Tensor& x, const std::vector<int64_t>& lengths) const;
};

/// A grouped convolution that keeps each length. `kernel` is [channels, channels of a group, taps],
/// and an output reads `rows_behind` rows before its own.
at::Tensor convolve_each(const at::Tensor& x, const at::Tensor& kernel,
                         const std::vector<int64_t>& lengths, int64_t rows_behind);

}  // namespace shardvox::asr
