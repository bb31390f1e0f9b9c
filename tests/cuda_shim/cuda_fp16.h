#pragma once

// NOLINTBEGIN: the names are CUDA's
#include <bit>
#include <cstdint>

inline _Float16 __ushort_as_half(std::uint16_t bits) {
  return std::bit_cast<_Float16>(bits);
}
inline std::uint16_t __half_as_ushort(_Float16 x) {
  return std::bit_cast<std::uint16_t>(x);
}
inline float __half2float(_Float16 x) {
  return x;
}
inline _Float16 __float2half_rn(float x) {
  return static_cast<_Float16>(x);
}
// NOLINTEND
