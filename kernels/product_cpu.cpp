// `b` is usually a weight that comes from main memory and meets only a few hundred rows. So it is
// packed one narrow panel at a time, and the next panel is fetched while this one is multiplied.
#include <omp.h>

#include <algorithm>

#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/product_cpu.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

constexpr int64_t kLanes = hn::MaxLanes(kF32);
// A tile's sums fill three quarters of the registers.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
// Narrower tiles take a panel in several strips, while their rows of `a` are in the first cache.
constexpr int64_t kPanelColumns = 64;
constexpr int64_t kMostDepth = 768;  // a panel stays in the second-level cache
constexpr int64_t kMostRows = 128 * kTileRows;
constexpr int64_t kLine = 16;  // floats in a cache line

constexpr int64_t pieces(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

/// The size of the fewest equal pieces of at most `most`, as a multiple of `unit`.
constexpr int64_t even_piece(int64_t count, int64_t most, int64_t unit) {
  return pieces(pieces(count, pieces(count, most)), unit) * unit;
}

HWY_INLINE const float* element(const float* matrix, MatrixStrides layout, int64_t row,
                                int64_t column) {
  return matrix + (layout.transposed ? column * layout.stride + row : row * layout.stride + column);
}

/// A part of `b`, as `count` runs of `length` floats.
struct Runs {
  const float* start = nullptr;
  int64_t stride = 0;
  int64_t count = 0;
  int64_t length = 0;
};

HWY_INLINE Runs panel_of(const Product& op, int64_t first, int64_t depth, int64_t column) {
  const int64_t width = std::min(kPanelColumns, op.columns - column);
  const float* start = element(op.b, op.b_layout, first, column);
  return op.b_layout.transposed ? Runs{start, op.b_layout.stride, width, depth}
                                : Runs{start, op.b_layout.stride, depth, width};
}

HWY_INLINE void transpose(std::array<Vec, kLanes>& square) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    std::array<Vec, kLanes> dealt;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      dealt[i] = hn::ConcatEven(kF32, square[2 * i + 1], square[2 * i]);
      dealt[i + kLanes / 2] = hn::ConcatOdd(kF32, square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = dealt[i];
  }
#else
  (void)square;
#endif
}

/// Where a column of a packed panel starts. A strip is [depth, kTileColumns], padded to whole
/// vectors in depth.
constexpr int64_t packed_column(int64_t column, int64_t depth) {
  return column / kTileColumns * pieces(depth, kLanes) * kLanes * kTileColumns +
         column % kTileColumns;
}

/// Writes a panel's strips. Columns past the matrix's last are never stored to `out`.
HWY_NOINLINE void pack_panel(const Runs from, bool transposed, float* to) {
  if (!transposed) {
    for (int64_t k = 0; k < from.count; ++k) {
      for_lanes(0, from.length, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        hn::Store(load({from.start + k * from.stride}, at, n), kF32,
                  to + packed_column(at, from.count) + k * kTileColumns);
      });
    }
    return;
  }
  for (int64_t column = 0; column < from.count; column += kLanes) {
    float* const packed = to + packed_column(column, from.length);
    for_lanes(0, from.length, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      std::array<Vec, kLanes> square;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = load({from.start + std::min(column + i, from.count - 1) * from.stride}, at, n);
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i)
        hn::Store(square[i], kF32, packed + (at + i) * kTileColumns);
    });
  }
}

/// Writes a transposed `a` as [tiles, depth, kTileRows].
HWY_NOINLINE void pack_rows(const float* from, int64_t stride, int64_t rows, int64_t depth,
                            float* to) {
  constexpr int64_t kTogether = 8;  // so that each write fills whole cache lines
  for (int64_t first = 0; first < depth; first += kTogether) {
    const int64_t last = std::min(depth, first + kTogether);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      for (int64_t k = first; k < last; ++k) {
        const float* source = from + k * stride + row;
        float* target = to + row * depth + k * kTileRows;
        __builtin_prefetch(source + kTogether * stride);
        if (row + kTileRows <= rows) {
          std::memcpy(target, source, kTileRows * sizeof(float));
        } else {
          std::copy_n(source, rows - row, target);
        }
      }
    }
  }
}

/// Asks for the next panel a few cache lines at a time, since a burst would stall the product.
struct Lookahead {
  Runs left;
  int64_t at = 0;

  HWY_INLINE void advance() {
    if (left.count == 0) return;
#pragma GCC unroll 4
    for (int64_t line = 0; line < kPanelColumns; line += kLine)
      __builtin_prefetch(left.start + at + line, 0, 2);
    at += kPanelColumns;
    if (at < left.length) return;
    at = 0;
    left.start += left.stride;
    --left.count;
  }
};

/// A panel of `b`, and the parts of `a` and `out` that go with it.
struct Panel {
  const float* a;
  int64_t a_row;  ///< its strides
  int64_t a_column;
  int64_t a_tile;
  const float* b;
  float* out;
  int64_t out_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  float keep;
  float scale;
};

template <int64_t kVectors>
using Tile = std::array<std::array<Vec, kVectors>, kTileRows>;

template <int64_t kVectors>
HWY_INLINE void add_outer_product(const std::array<const float*, kTileRows>& a, int64_t at,
                                  const float* b, Tile<kVectors>& sums) {
  std::array<Vec, kVectors> right;
#pragma GCC unroll 4
  for (int64_t j = 0; j < kVectors; ++j) right[j] = hn::Load(kF32, b + j * kLanes);
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileRows; ++i) {
    const Vec left = splat(a[i][at]);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
  }
}

template <int64_t kVectors>
HWY_INLINE void write_tile(const Tile<kVectors>& sums, float keep, float scale, float* out,
                           int64_t stride) {
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileRows; ++i, out += stride) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) {
      const Vec kept =
          keep == 0 ? splat(0) : hn::Mul(hn::LoadU(kF32, out + j * kLanes), splat(keep));
      hn::StoreU(hn::MulAdd(sums[i][j], splat(scale), kept), kF32, out + j * kLanes);
    }
  }
}

/// For a tile that reaches past an edge of `out`.
HWY_NOINLINE void write_part(const float* sums, const Panel& panel, int64_t first, int64_t column) {
  const int64_t columns = std::min(kTileColumns, panel.columns - column);
  for (int64_t row = first; row < std::min(panel.rows, first + kTileRows); ++row) {
    float* const out = panel.out + row * panel.out_stride + column;
    for_lanes(0, columns, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec kept = panel.keep == 0 ? splat(0) : hn::Mul(load({out}, at, n), splat(panel.keep));
      const Vec own = hn::LoadU(kF32, sums + (row - first) * kTileColumns + at);
      store(hn::MulAdd(own, splat(panel.scale), kept), {out}, at, n);
    });
  }
}

/// The tile of `out` from row `first` and this column of the panel.
template <int64_t kVectors>
HWY_INLINE void multiply_tile(const Panel& panel, int64_t first, int64_t column, Lookahead& next) {
  Tile<kVectors> sums;
  std::array<const float*, kTileRows> a;
  float* const out = panel.out + first * panel.out_stride + column;
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileRows; ++i) {
    const int64_t row = std::min(i, panel.rows - first - 1);  // a short tile repeats its last row
    a[i] = panel.a + first / kTileRows * panel.a_tile + row * panel.a_row;
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) {
      sums[i][j] = splat(0);
      __builtin_prefetch(out + row * panel.out_stride + j * kLanes, 1);
    }
  }
  const int64_t step = panel.a_column;
  const float* b = panel.b + packed_column(column, panel.depth);
  int64_t at = 0;
  const bool is_last_strip = column + kTileColumns >= panel.columns;
  for (int64_t left = panel.depth; left > 0; left -= kLine) {
    if (is_last_strip) {
      next.advance();
#pragma GCC unroll 6
      for (int64_t i = 0; i < kTileRows; ++i)  // the next tile's lines
        __builtin_prefetch(a[i] + at + panel.a_tile + (step > 1 ? i * kLine : 0));
    }
    for (const float* end = b + std::min(left, kLine) * kTileColumns; b != end;
         b += kTileColumns, at += step) {
      add_outer_product<kVectors>(a, at, b, sums);
    }
  }
  if (first + kTileRows <= panel.rows && column + kVectors * kLanes <= panel.columns) {
    write_tile<kVectors>(sums, panel.keep, panel.scale, out, panel.out_stride);
  } else {
    std::array<float, kTileRows * kTileColumns> whole;
    write_tile<kVectors>(sums, 0, 1, whole.data(), kTileColumns);
    write_part(whole.data(), panel, first, column);
  }
}

template <int64_t kVectors>
HWY_NOINLINE void multiply_panel(const Panel& panel, Lookahead next) {
  for (int64_t first = 0; first < panel.rows; first += kTileRows) {
    for (int64_t column = 0; column < panel.columns; column += kTileColumns)
      multiply_tile<kVectors>(panel, first, column, next);
  }
}

void multiply_block(const Product& op) {
  static constexpr std::array kByVectors{&multiply_panel<1>, &multiply_panel<2>,
                                         &multiply_panel<std::min<int64_t>(3, kTileVectors)>,
                                         &multiply_panel<kTileVectors>};
  thread_local const auto room =
      hwy::AllocateAligned<float>(kMostDepth * (kPanelColumns + kMostRows));
  float* const packed_b = room.get();
  float* const packed_a = packed_b + kMostDepth * kPanelColumns;
  const int64_t most = op.depth > 0 ? even_piece(op.depth, kMostDepth, kLanes) : 1;
  for (int64_t first = 0; first == 0 || first < op.depth; first += most) {
    const int64_t depth = std::min(most, op.depth - first);
    Panel panel{.a = element(op.a, op.a_layout, 0, first),
                .a_row = op.a_layout.stride,
                .a_column = 1,
                .a_tile = kTileRows * op.a_layout.stride,
                .b = packed_b,
                .out_stride = op.out_stride,
                .rows = op.rows,
                .depth = depth,
                .keep = first == 0 ? op.keep : 1,
                .scale = op.scale};
    if (op.a_layout.transposed) {
      pack_rows(panel.a, op.a_layout.stride, op.rows, depth, packed_a);
      panel.a = packed_a;
      panel.a_row = 1;
      panel.a_column = kTileRows;
      panel.a_tile = kTileRows * depth;
    }
    for (int64_t column = 0; column < op.columns; column += kPanelColumns) {
      pack_panel(panel_of(op, first, depth, column), op.b_layout.transposed, packed_b);
      Runs next;
      if (column + kPanelColumns < op.columns) {
        next = panel_of(op, first, depth, column + kPanelColumns);
      } else if (first + depth < op.depth) {
        next = panel_of(op, first + depth, std::min(most, op.depth - first - depth), 0);
      }
      panel.out = op.out + column;
      panel.columns = std::min(kPanelColumns, op.columns - column);
      kByVectors[std::min(kTileVectors, pieces(panel.columns, kLanes)) - 1](panel, {next});
    }
  }
}

void multiply_blocks(const Product& op) {
  constexpr int64_t kWorkPerThread = 1 << 20;
  const int64_t threads = std::clamp<int64_t>(op.rows * op.columns * op.depth / kWorkPerThread, 1,
                                              omp_in_parallel() != 0 ? 1 : omp_get_max_threads());
  // Threads share out the columns first, since each then packs only its own part of `b`.
  const int64_t width = pieces(pieces(op.columns, kPanelColumns), threads) * kPanelColumns;
  const int64_t across = pieces(op.columns, width);
  const int64_t sharing = threads / across;
  const int64_t height = even_piece(pieces(op.rows, sharing), kMostRows, kTileRows);
  parallel_for(across * pieces(op.rows, height), 1, [&](int64_t index, int64_t /*end*/) {
    const int64_t row = index / across * height;
    const int64_t column = index % across * width;
    Product block = op;
    block.a = element(op.a, op.a_layout, row, 0);
    block.b = element(op.b, op.b_layout, 0, column);
    block.out += row * op.out_stride + column;
    block.rows = std::min(height, op.rows - row);
    block.columns = std::min(width, op.columns - column);
    multiply_block(block);
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(multiply_blocks);

void run_cpu(const Product& op) {
  if (op.rows > 0 && op.columns > 0) HWY_DYNAMIC_DISPATCH(multiply_blocks)(op);
}

}  // namespace shardvox::kernels
#endif
