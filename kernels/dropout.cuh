// Dropout on a thread's elements, for its own kernel and for those that end in it.
#pragma once

#include "kernels/dropout.h"
#include "kernels/launch.cuh"

namespace shardvox::kernels {

static_assert(kWide == DropoutMasks::kByteBits);

/// An index into `keys` would put the op on the stack.
__device__ __forceinline__ std::uint64_t key_of(const DropoutMasks& masks, int mask) {
  std::uint64_t key = 0;
#pragma unroll
  for (int i = 0; i < DropoutMasks::kMost; ++i) key = i == mask ? masks.keys[i] : key;
  return key;
}

/// A bit for each of N elements that stays, from `column` on.
template <int N>
__device__ __forceinline__ unsigned draw_bits(const DropoutMasks& masks, std::uint64_t seed,
                                              int64_t column) {
  unsigned bits = 0;
  for (unsigned i = 0; i < N; ++i) {
    const std::uint32_t draw = draw32(seed, static_cast<std::uint32_t>(column) + i);
    if (draw >> DropoutMasks::kUnusedBits >= masks.threshold()) bits |= 1U << i;
  }
  return bits;
}

/// Those bits for one mask. The forward pass stores them, and the backward pass reads them.
template <int N>
__device__ __forceinline__ unsigned kept_bits(const MultiDropout& op, int mask, int64_t row,
                                              int64_t column) {
  const DropoutMasks& masks = op.masks;
  const int64_t byte = (mask * masks.rows + row) * masks.row_bytes() + column / kWide;
  const auto first_bit = static_cast<unsigned>(column % kWide);
  if (masks.bits != nullptr && op.dx.data != nullptr)
    return unsigned{masks.bits[byte]} >> first_bit;
  const std::uint64_t seed = combine(masks.row_keys[row], key_of(masks, mask));
  if (masks.bits == nullptr || first_bit != 0) return draw_bits<N>(masks, seed, column);
  const unsigned bits = draw_bits<kWide>(masks, seed, column);
  masks.bits[byte] = static_cast<std::uint8_t>(bits);
  return bits;
}

template <int N>
__device__ __forceinline__ Lanes<N> masked(Lanes<N> x, unsigned bits, float scale) {
  for (unsigned i = 0; i < N; ++i) x.at[i] = (bits >> i & 1U) == 0 ? 0 : x.at[i] * scale;
  return x;
}

/// Runs `op` on N elements of a row. The calling thread may just have written them.
template <int N>
__device__ __forceinline__ void apply_dropout(const MultiDropout& op, int64_t row, int64_t column) {
  const DropoutMasks& masks = op.masks;
  if (masks.count == 0) return;
  const int64_t at = row * masks.width + column;
  const float scale = 1 / (1 - masks.rate);
  const auto x = load<N>(op.x, at);
  auto dx = load_or_zero<N>(op.dx, at);
#pragma unroll 1  // unrolled, it takes so many registers that fewer warps run at once
  for (int mask = 0; mask < masks.count; ++mask) {
    const unsigned bits = kept_bits<N>(op, mask, row, column);
    const int64_t index = mask * masks.elements() + at;
    if (op.dx.data != nullptr) {
      const auto term = masked(load<N>(op.y, index), bits, scale);
      for (int i = 0; i < N; ++i) dx.at[i] += term.at[i];
    }
    store(masked(x, bits, scale), op.y, index);
  }
  if (op.dx.data != nullptr) store(dx, op.dx, at);
}

inline bool dropout_is_aligned(const MultiDropout& op) {
  return aligned({op.x, op.y, op.dx});
}

}  // namespace shardvox::kernels
