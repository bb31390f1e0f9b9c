#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// The arithmetic of a reduce-scatter: adds one chunk from each rank in fp32, in rank order.
struct SumChunks {
  Input received;  ///< [ranks, count]; the row of `rank` is not read
  Input own;       ///< this rank's own chunk, which was never sent; it may be `sum` itself
  int rank;
  int ranks;
  float* sum;
  std::int64_t count;
  bool accumulate;  ///< add to `sum` rather than replace it
  /// Optional: kPartialSums values, over which the squares of the new `sum` are added. That spares
  /// the gradient's norm a pass and two launches for each block.
  double* squares = nullptr;

  static constexpr std::int64_t kPartialSums = 1024;

  /// On one rank the sum may be in place already, and is then only read.
  SHARDVOX_HOST_DEVICE bool changes_sum() const {
    return ranks > 1 || accumulate || own.data != sum;
  }
  SHARDVOX_HOST_DEVICE Input chunk(int from) const {
    return from == rank ? own : received + from * count;
  }
};

void run_cpu(const SumChunks& op);
void run_cuda(const SumChunks& op, void* stream);

}  // namespace shardvox::kernels
