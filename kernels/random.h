// Counter-based random bits: a value depends on its keys, never on what was drawn before.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// A new key from a key and a counter, through SplitMix64's finaliser.
SHARDVOX_HOST_DEVICE constexpr std::uint64_t combine(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t x = key + (counter + 1) * 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

// MurmurHash3's finaliser. SIMD units multiply 32-bit lanes quickly, but not 64-bit ones.
inline constexpr std::uint32_t kMix32First = 0x85EBCA6BU;
inline constexpr std::uint32_t kMix32Second = 0xC2B2AE35U;

SHARDVOX_HOST_DEVICE constexpr std::uint32_t mix32(std::uint32_t x) {
  x = (x ^ (x >> 16U)) * kMix32First;
  x = (x ^ (x >> 13U)) * kMix32Second;
  return x ^ (x >> 16U);
}

SHARDVOX_HOST_DEVICE constexpr std::uint32_t draw32(std::uint64_t key, std::uint32_t counter) {
  return mix32(mix32(counter ^ static_cast<std::uint32_t>(key)) +
               static_cast<std::uint32_t>(key >> 32U));
}

}  // namespace shardvox::kernels
