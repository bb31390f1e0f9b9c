#include <algorithm>

#include "kernels/few_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/few_rows_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

// A tile has as many dot products as a vector has lanes, so that their totals fill one.
constexpr int64_t kTileDots = hn::MaxLanes(kF32);
constexpr int64_t kDotColumns = std::min<int64_t>(4, kTileDots);
constexpr int64_t kDotRows = kTileDots / kDotColumns;
constexpr int64_t kLineBytes = 64;

/// Walks through the weights of the next columns while these are multiplied.
struct WeightPrefetch {
  const char* next;
  int64_t step;  ///< at most two cache lines

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    __builtin_prefetch(next + kLineBytes, 0, 2);
    next += step;
  }
};

/// A tile that reaches past an edge repeats the last row or column, and stores neither again.
template <DType kType>
HWY_INLINE void multiply_dot_tile(const FewRowsProduct& op, int64_t row, int64_t column,
                                  WeightPrefetch& prefetch) {
  std::array<const float*, kDotRows> x;
  std::array<const void*, kDotColumns> weights;
  for (int64_t i = 0; i < kDotRows; ++i) x[i] = op.x + std::min(row + i, op.rows - 1) * op.depth;
  for (int64_t j = 0; j < kDotColumns; ++j)
    weights[j] = (op.weights + std::min(column + j, op.columns - 1) * op.depth).data;

  std::array<Vec, kTileDots> sums;
  for (Vec& each : sums) each = splat(0);
  for_lanes(0, op.depth, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    prefetch.advance();
#pragma GCC unroll 4
    for (int64_t j = 0; j < kDotColumns; ++j) {
      const Vec weight = load({weights[j], kType}, at, n);
#pragma GCC unroll 4
      for (int64_t i = 0; i < kDotRows; ++i) {
        Vec& own = sums[i * kDotColumns + j];
        own = hn::MulAdd(load({x[i]}, at, n), weight, own);
      }
    }
  });

  std::array<float, kTileDots> totals;
  hn::StoreU(sum_each(sums), kF32, totals.data());
  for (int64_t i = 0; i < std::min(kDotRows, op.rows - row); ++i) {
    float* const out = op.out + (row + i) * op.out_stride + column;
    for (int64_t j = 0; j < std::min(kDotColumns, op.columns - column); ++j)
      out[j] = totals[i * kDotColumns + j] + (op.keep == 0 ? 0 : op.keep * out[j]);
  }
}

template <DType kType>
HWY_NOINLINE void multiply_columns(const FewRowsProduct op, int64_t first, int64_t end) {
  const int64_t row_tiles = (op.rows + kDotRows - 1) / kDotRows;
  const int64_t bytes_per_turn = kDotColumns * lanes() * size_of(kType);
  const int64_t step = std::min(2 * kLineBytes, (bytes_per_turn + row_tiles - 1) / row_tiles);
  for (int64_t column = first; column < end; column += kDotColumns) {
    const Input ahead = op.weights + std::min(column + kDotColumns, op.columns) * op.depth;
    WeightPrefetch prefetch{static_cast<const char*>(ahead.data), step};
    for (int64_t row = 0; row < op.rows; row += kDotRows)
      multiply_dot_tile<kType>(op, row, column, prefetch);
  }
}

void multiply_few_rows(const FewRowsProduct& op) {
  constexpr int64_t kWeightsPerTask = 1 << 15;
  const int64_t tiles = std::max<int64_t>(1, kWeightsPerTask / (kDotColumns * op.depth + 1));
  parallel_for(op.columns, tiles * kDotColumns, [&](int64_t first, int64_t end) {
    switch (op.weights.type) {
      case DType::f32:
        return multiply_columns<DType::f32>(op, first, end);
      case DType::bf16:
        return multiply_columns<DType::bf16>(op, first, end);
      case DType::f16:
        return multiply_columns<DType::f16>(op, first, end);
    }
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(multiply_few_rows);

void run_cpu(const FewRowsProduct& op) {
  if (op.rows > 0) HWY_DYNAMIC_DISPATCH(multiply_few_rows)(op);
}

}  // namespace shardvox::kernels
#endif
