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
constexpr int64_t kPanelColumns = kTileVectors * kLanes;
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

HWY_INLINE const float* element(const float* matrix, Layout layout, int64_t row, int64_t column) {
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

/// Writes [depth, kPanelColumns]. Columns past the matrix's last are never stored to `out`.
HWY_NOINLINE void pack_panel(const Runs from, bool transposed, float* to) {
  if (!transposed) {
    for (int64_t k = 0; k < from.count; ++k) {
      for_lanes(0, from.length, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        hn::Store(load({from.start + k * from.stride}, at, n), kF32, to + k * kPanelColumns + at);
      });
    }
    return;
  }
  for (int64_t column = 0; column < from.count; column += kLanes) {
    for_lanes(0, from.length, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      std::array<Vec, kLanes> square;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = load({from.start + std::min(column + i, from.count - 1) * from.stride}, at, n);
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i)
        hn::Store(square[i], kF32, to + (at + i) * kPanelColumns + column);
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

struct Tile {
  const float* a;
  int64_t a_row;  ///< its strides
  int64_t a_column;
  const float* panel;
  float* out;
  int64_t out_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  float keep;
  float scale;
};

template <int64_t kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  std::array<std::array<Vec, kVectors>, kTileRows> sums;
  std::array<const float*, kTileRows> a;
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileRows; ++i) {
    const int64_t row = std::min(i, tile.rows - 1);  // a short tile repeats its last row
    a[i] = tile.a + row * tile.a_row;
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) {
      sums[i][j] = hn::Zero(kF32);
      __builtin_prefetch(tile.out + row * tile.out_stride + j * kLanes, 1);
    }
  }
  const float* const end = tile.panel + tile.depth * kPanelColumns;
  int64_t at = 0;
#pragma GCC unroll 2
  for (const float* b = tile.panel; b != end; b += kPanelColumns, at += tile.a_column) {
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
  const bool whole = tile.rows == kTileRows && tile.columns == kVectors * kLanes;
  HWY_ALIGN std::array<float, kTileRows * kPanelColumns> edge;
  float* const out = whole ? tile.out : edge.data();
  const int64_t stride = whole ? tile.out_stride : kPanelColumns;
  const bool adds = whole && tile.keep != 0;
  const Vec keep = splat(tile.keep);
  const Vec scale = splat(tile.scale);
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) {
      float* place = out + i * stride + j * kLanes;
      const Vec term = hn::Mul(sums[i][j], scale);
      hn::StoreU(adds ? hn::MulAdd(hn::LoadU(kF32, place), keep, term) : term, kF32, place);
    }
  }
  for (int64_t i = 0; !whole && i < tile.rows; ++i) {
    float* row = tile.out + i * tile.out_stride;
    for_lanes(0, tile.columns, [&](int64_t column, int64_t n) SHARDVOX_LANES {
      const Vec term = hn::Load(kF32, &edge[i * kPanelColumns + column]);
      store(tile.keep != 0 ? hn::MulAdd(load({row}, column, n), keep, term) : term, {row}, column,
            n);
    });
  }
}

/// `tile` is a whole column of tiles, whose parts of `a` lie `a_tile` apart.
HWY_INLINE void multiply_panel(Tile tile, int64_t a_tile, const Runs next) {
  static constexpr std::array kByVectors{&multiply_tile<1>, &multiply_tile<2>,
                                         &multiply_tile<std::min<int64_t>(3, kTileVectors)>,
                                         &multiply_tile<kTileVectors>};
  const auto multiply = kByVectors[pieces(tile.columns, kLanes) - 1];
  const int64_t share = pieces(next.count, pieces(tile.rows, kTileRows));
  int64_t run = 0;
  for (int64_t left = tile.rows; left > 0; left -= kTileRows) {
    for (const int64_t last = std::min(next.count, run + share); run < last; ++run) {
      for (int64_t at = 0; at < next.length; at += kLine)
        __builtin_prefetch(next.start + run * next.stride + at, 0, 2);
    }
    tile.rows = std::min(kTileRows, left);
    multiply(tile);
    tile.a += a_tile;
    tile.out += kTileRows * tile.out_stride;
  }
}

void multiply_block(const Product& op) {
  thread_local const auto room =
      hwy::AllocateAligned<float>(kMostDepth * (kPanelColumns + kMostRows));
  float* const panel = room.get();
  float* const packed = panel + kMostDepth * kPanelColumns;
  const int64_t most = op.depth > 0 ? even_piece(op.depth, kMostDepth, kLanes) : 1;
  for (int64_t first = 0; first == 0 || first < op.depth; first += most) {
    const int64_t depth = std::min(most, op.depth - first);
    Tile tile{element(op.a, op.a_layout, 0, first),
              op.a_layout.stride,
              1,
              panel,
              op.out,
              op.out_stride,
              op.rows,
              0,
              depth,
              first == 0 ? op.keep : 1,
              op.scale};
    if (op.a_layout.transposed) {
      pack_rows(tile.a, op.a_layout.stride, op.rows, depth, packed);
      tile.a = packed;
      tile.a_row = 1;
      tile.a_column = kTileRows;
    }
    for (int64_t column = 0; column < op.columns; column += kPanelColumns) {
      pack_panel(panel_of(op, first, depth, column), op.b_layout.transposed, panel);
      Runs next;
      if (column + kPanelColumns < op.columns) {
        next = panel_of(op, first, depth, column + kPanelColumns);
      } else if (first + depth < op.depth) {
        next = panel_of(op, first + depth, std::min(most, op.depth - first - depth), 0);
      }
      tile.out = op.out + column;
      tile.columns = std::min(kPanelColumns, op.columns - column);
      multiply_panel(tile, kTileRows * (op.a_layout.transposed ? depth : op.a_layout.stride), next);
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
