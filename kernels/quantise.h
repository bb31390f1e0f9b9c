// Block-wise quantisation. A group of kGroup elements is stored as their codes and then its fp32
// scales, so any run of whole groups is a run of bytes that can be sharded, sent and decoded alone.
#pragma once

#include "kernels/kernel.h"
#include "kernels/random.h"

namespace shardvox::kernels {

enum class Quantisation : std::uint8_t {
  none,
  int8,   ///< x / scale, in 255 even steps
  nf4,    ///< QLoRA's NormalFloat: a scale for each 64, and the earlier element in the high bits
  mean8,  ///< the signed square root of x / scale, which keeps small moments apart from zero
  variance8,  ///< the fourth root; nothing positive becomes zero
};

inline constexpr int kGroup = 256;
inline constexpr int kNf4Run = 64;

SHARDVOX_HOST_DEVICE constexpr int code_bytes(Quantisation quantisation) {
  return quantisation == Quantisation::nf4 ? kGroup / 2 : kGroup;
}

SHARDVOX_HOST_DEVICE constexpr std::int64_t group_bytes(Quantisation quantisation) {
  return code_bytes(quantisation) + 4 * (quantisation == Quantisation::nf4 ? kGroup / kNf4Run : 1);
}

/// A byte is zero_byte() + levels() * a value in [-1, 1], or in [0, 1] for a variance.
SHARDVOX_HOST_DEVICE constexpr float levels(Quantisation quantisation) {
  return quantisation == Quantisation::variance8 ? 255 : 127;
}

SHARDVOX_HOST_DEVICE constexpr float zero_byte(Quantisation quantisation) {
  return quantisation == Quantisation::variance8 ? 0 : 128;
}

/// The value of an NF4 code. It is a switch, since a kernel would keep an indexed array on its
/// stack.
SHARDVOX_HOST_DEVICE constexpr float nf4_value(unsigned code) {
  // clang-format off
  switch (code) {
    case 0: return -1;
    case 1: return -0.6961928009986877F;
    case 2: return -0.5250730514526367F;
    case 3: return -0.39491748809814453F;
    case 4: return -0.28444138169288635F;
    case 5: return -0.18477343022823334F;
    case 6: return -0.09105003625154495F;
    case 7: return 0;
    case 8: return 0.07958029955625534F;
    case 9: return 0.16093020141124725F;
    case 10: return 0.24611230194568634F;
    case 11: return 0.33791524171829224F;
    case 12: return 0.44070982933044434F;
    case 13: return 0.5626170039176941F;
    case 14: return 0.7229568362236023F;
    default: return 1;
  }
  // clang-format on
}

/// The value above which an element gets a higher code than `code`.
SHARDVOX_HOST_DEVICE constexpr float nf4_boundary(unsigned code) {
  return (nf4_value(code) + nf4_value(code + 1)) / 2;
}

/// A scale is the largest magnitude that it serves, and NaN if any is not finite.
struct Quantise {
  const float* from;
  std::uint8_t* to;  ///< 4-byte aligned
  std::int64_t groups;
  Quantisation quantisation;
  /// 0 rounds to the nearest. Any other key rounds 8-bit codes at random, so that a moment moves
  /// even when each step changes it by less than a level.
  std::uint64_t dither = 0;

  /// What is added before rounding down. The margins leave a value that is on a level there.
  SHARDVOX_HOST_DEVICE float offset(unsigned index) const {
    if (dither == 0) return 0.5F;
    return 0.001F + 0.998F * 0x1p-24F * static_cast<float>(draw32(dither, index) >> 8U);
  }
};

struct Dequantise {
  const std::uint8_t* from;
  Output to;
  std::int64_t groups;
  Quantisation quantisation;
};

void run_cpu(const Quantise& op);
void run_cuda(const Quantise& op, void* stream);
void run_cpu(const Dequantise& op);
void run_cuda(const Dequantise& op, void* stream);

}  // namespace shardvox::kernels
