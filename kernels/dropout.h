// Dropout zeroes a share `rate` of x and scales up the rest. Whether an element stays depends on
// its row's key, its mask's key and its column alone, so it is the same on any device and in any
// batch.
#pragma once

#include "kernels/kernel.h"
#include "kernels/random.h"

namespace shardvox::kernels {

/// Several masks over [rows, width], such as one each for Q, K and V.
struct DropoutMasks {
  static constexpr int kMost = 4;
  /// A draw's low bits are not used, since a float holds only the other 24.
  static constexpr unsigned kUnusedBits = 8;
  static constexpr int kByteBits = 8;

  const std::uint64_t* row_keys;
  std::uint64_t keys[kMost];  // NOLINT(modernize-avoid-c-arrays): std::array is not device code
  int count;
  std::int64_t rows;
  std::int64_t width;
  float rate;  ///< in [0, 1)
  /// Optional, [count, rows, row_bytes()]: a bit for each element that stays. Drawing a mask takes
  /// a GPU longer than reading x, so it keeps them there for the backward pass. A CPU draws again.
  std::uint8_t* bits = nullptr;

  /// An element stays if the top 24 bits of its draw reach this.
  SHARDVOX_HOST_DEVICE std::uint32_t threshold() const {
    return static_cast<std::uint32_t>(rate * 0x1p24F);
  }
  SHARDVOX_HOST_DEVICE std::int64_t elements() const { return rows * width; }
  SHARDVOX_HOST_DEVICE std::int64_t row_bytes() const {
    return (width + kByteBits - 1) / kByteBits;
  }
};

/// y[i] = x under mask i. With no masks, it does nothing.
struct MultiDropout {
  Input x;   ///< [rows, width]
  Output y;  ///< [count, rows, width]; with one mask it may be x itself
  DropoutMasks masks;
  /// For the backward pass, which needs both: y holds gradients at first, and each is added to dx
  /// under its mask before x takes its place.
  Output dx{};
};

void run_cpu(const MultiDropout& op);
void run_cuda(const MultiDropout& op, void* stream);

}  // namespace shardvox::kernels
