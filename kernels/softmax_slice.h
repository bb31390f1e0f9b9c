#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Folds one slice of the vocabulary into a running softmax, so that no caller holds all logits.
/// Before the first slice `log_sum` and `rival` are minus infinity.
struct SoftmaxSlice {
  const float* logits;          ///< [rows, width], for the tokens from `first`
  const std::int64_t* targets;  ///< [rows]
  std::int64_t first;
  /// exp(logit - the new log_sum), and 0 at the target: its probability is near 1 late in
  /// training, where 16 bits cannot hold its distance from 1. It may be `logits` itself.
  Output others;
  float* log_sum;  ///< [rows], updated: log of the sum of exp(logit) so far
  float* picked;   ///< [rows]: the target's logit, written if it lies in this slice
  float* rival;    ///< [rows], updated: the largest logit but the target's
  std::int64_t rows;
  std::int64_t width;

  // Optional: the two terms of the hidden states' gradient, each [rows, hidden].
  /// The table's rows so far, weighted by `others`. It is rescaled to the new log_sum.
  float* other_rows = nullptr;
  Output target_rows = {};  ///< gets the target's row of `table`, if it lies in this slice
  Input table = {};         ///< [width, hidden]
  std::int64_t hidden = 0;
};

/// dlogits = exp(logit - log_sum) * dlog_sum, plus dpicked at the target.
struct SoftmaxSliceBackward {
  const float* logits;
  const std::int64_t* targets;
  std::int64_t first;
  const float* log_sum;
  const float* dlog_sum;
  const float* dpicked;
  Output dlogits;  ///< may be `logits` itself
  std::int64_t rows;
  std::int64_t width;
};

void run_cpu(const SoftmaxSlice& op);
void run_cuda(const SoftmaxSlice& op, void* stream);
void run_cpu(const SoftmaxSliceBackward& op);
void run_cuda(const SoftmaxSliceBackward& op, void* stream);

}  // namespace shardvox::kernels
