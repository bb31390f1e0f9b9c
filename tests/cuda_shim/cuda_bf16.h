#pragma once

// NOLINTBEGIN: the names are CUDA's
#include <bit>
#include <cmath>
#include <cstdint>

inline std::uint16_t __bfloat16_as_ushort(std::uint16_t x) {
  return x;
}

inline std::uint16_t __float2bfloat16_rn(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
// NOLINTEND
