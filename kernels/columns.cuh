// Sums down the columns of a matrix, in a fixed order and with no atomics.
#pragma once

#include "kernels/launch.cuh"

namespace shardvox::kernels {

/// The work of summing [rows, width] into [parts, width]. A block takes one tile of columns for one
/// part: kAcross threads lie along a row with N elements each, and the others take other rows.
template <int N, int kAcross>
struct ColumnSums {
  static constexpr int kTile = kAcross * N;
  static constexpr int kDown = kThreads / kAcross;

  int64_t rows;
  int64_t width;
  int64_t parts;

  /// With as many parts as have rows, up to `most_parts`.
  static ColumnSums of(int64_t rows, int64_t width, int64_t most_parts) {
    return {rows, width, std::min(most_parts, (rows + kDown - 1) / kDown)};
  }

  SHARDVOX_HOST_DEVICE int64_t tiles() const { return (width + kTile - 1) / kTile; }
  SHARDVOX_HOST_DEVICE int64_t blocks() const { return tiles() * parts; }

  /// term(row, column) gives the Lanes<N> from that element on, and emit(part, column, sum) is
  /// called once for each result. Every thread of the block must call.
  template <class Term, class Emit>
  __device__ __forceinline__ void sum(Term term, Emit emit) const {
    __shared__ float by_thread[kDown * kTile];  // NOLINT(modernize-avoid-c-arrays)
    for (int64_t block = blockIdx.x; block < blocks(); block += gridDim.x) {
      const int64_t part = block / tiles();
      const int64_t first = block % tiles() * kTile;
      const int64_t column = first + threadIdx.x % kAcross * N;
      const int64_t end = column < width ? rows : 0;
      Lanes<N> own{};
      for (int64_t row = part * kDown + threadIdx.x / kAcross; row < end; row += parts * kDown) {
        const Lanes<N> values = term(row, column);
        for (int i = 0; i < N; ++i) own.at[i] += values.at[i];
      }
      __syncthreads();  // the last tile's sums may still be being read
      for (int i = 0; i < N; ++i) by_thread[threadIdx.x * N + i] = own.at[i];
      __syncthreads();
      if (threadIdx.x < kTile && first + threadIdx.x < width) {
        float total = 0;
        for (int down = 0; down < kDown; ++down) total += by_thread[down * kTile + threadIdx.x];
        emit(part, first + threadIdx.x, total);
      }
    }
  }
};

/// For a sum in two launches: wide tiles read whole cache lines, and many parts fill the card.
template <int N>
using WeightGradientSums = ColumnSums<N, kWarp / 2>;

}  // namespace shardvox::kernels
