// Vector loads and stores of every DType. Highway includes this once per instruction set.
#if defined(SHARDVOX_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDVOX_SIMD_INL
#undef SHARDVOX_SIMD_INL
#else
#define SHARDVOX_SIMD_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/cpu.h"
#include "kernels/kernel.h"

// Marks the body given to for_lanes().
#define SHARDVOX_LANES HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

constexpr int64_t kMaxLanes = 16;
using Tag = hn::CappedTag<float, kMaxLanes>;
using Vec = hn::Vec<Tag>;
constexpr Tag kF32;
constexpr hn::Rebind<std::uint32_t, Tag> kU32;
constexpr hn::Rebind<std::int32_t, Tag> kI32;
constexpr hn::Rebind<std::uint16_t, Tag> kU16;

HWY_INLINE int64_t lanes() {
  return static_cast<int64_t>(hn::Lanes(kF32));
}

HWY_INLINE Vec splat(float value) {
  return hn::Set(kF32, value);
}

HWY_INLINE float sum(Vec v) {
  return hn::GetLane(hn::SumOfLanes(kF32, v));
}

/// Lane i is the sum of the lanes of vectors[i], of which there are as many as lanes.
template <std::size_t kCount>
HWY_INLINE Vec sum_each(std::array<Vec, kCount> vectors) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::size_t left = kCount / 2; left > 0; left /= 2) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < left; ++i) {
      vectors[i] = hn::Add(hn::ConcatEven(kF32, vectors[2 * i + 1], vectors[2 * i]),
                           hn::ConcatOdd(kF32, vectors[2 * i + 1], vectors[2 * i]));
    }
  }
#endif
  return vectors[0];
}

/// exp(x), exactly 0 where the result would be subnormal, and NaN for NaN. Highway's own takes
/// twice the instructions, for the subnormal and infinite results that no caller wants.
HWY_INLINE Vec exp(Vec x) {
  constexpr float kLeast = -87;
  constexpr float kMost = 88;
  const Vec bounded = hn::IfThenElse(hn::Gt(x, splat(kMost)), splat(kMost), x);

  // x = n ln 2 + r, so exp(x) = 2^n exp(r). The high part of ln 2 multiplies n with no rounding.
  constexpr float kLn2High = 355.0F / 512;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Vec n = hn::Round(hn::Mul(bounded, splat(std::numbers::log2e_v<float>)));
  const Vec r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), bounded));

  // Taylor's series, whose next term is a tenth of fp32's rounding.
  Vec series = splat(1.0F / 5040);
#pragma GCC unroll 7
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, splat(coefficient));

  // After this sum, the last bits of the mantissa are the exponent field of 2^n.
  constexpr int kMantissaBits = 23;
  constexpr int kExponentBias = 127;
  const Vec biased = hn::Add(n, splat((1 << kMantissaBits) + kExponentBias));
  const Vec power = hn::BitCast(kF32, hn::ShiftLeft<kMantissaBits>(hn::BitCast(kU32, biased)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLeast)), hn::Mul(series, power));
}

// Highway's own 16-bit conversions truncate bf16, and without F16C lose fp16's infinities.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_INLINE Vec load_f16(const void* from) {
  const hn::Rebind<hwy::float16_t, Tag> f16;
  return hn::PromoteTo(kF32, hn::LoadU(f16, static_cast<const hwy::float16_t*>(from)));
}

HWY_INLINE void store_f16(Vec v, void* to) {
  const hn::Rebind<hwy::float16_t, Tag> f16;
  hn::StoreU(hn::DemoteTo(f16, v), f16, static_cast<hwy::float16_t*>(to));
}
#else
HWY_INLINE Vec load_f16(const void* from) {
  std::array<float, kMaxLanes> wide{};
  for (int64_t i = 0; i < lanes(); ++i) wide[i] = static_cast<const _Float16*>(from)[i];
  return hn::LoadU(kF32, wide.data());
}

HWY_INLINE void store_f16(Vec v, void* to) {
  std::array<float, kMaxLanes> wide{};
  hn::StoreU(v, kF32, wide.data());
  for (int64_t i = 0; i < lanes(); ++i) {
    static_cast<_Float16*>(to)[i] = static_cast<_Float16>(wide[i]);
  }
}
#endif

HWY_INLINE Vec load_whole(const void* from, DType type) {
  if (type == DType::f32) return hn::LoadU(kF32, static_cast<const float*>(from));
  if (type == DType::f16) return load_f16(from);
  const auto bits = hn::LoadU(kU16, static_cast<const std::uint16_t*>(from));
  return hn::BitCast(kF32, hn::ShiftLeft<16>(hn::PromoteTo(kU32, bits)));
}

HWY_INLINE void store_whole(Vec v, void* to, DType type) {
  if (type == DType::f32) return hn::StoreU(v, kF32, static_cast<float*>(to));
  if (type == DType::f16) return store_f16(v, to);
  // Rounding would carry some NaNs into other values, so they get one fixed pattern first.
  const Vec quiet = hn::BitCast(kF32, hn::Set(kU32, 0x7FC00000U));
  const auto bits = hn::BitCast(kU32, hn::IfThenElse(hn::IsNaN(v), quiet, v));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kU32, 1U));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(kU32, 0x7FFFU)), odd));
  hn::StoreU(hn::DemoteTo(kU16, hn::BitCast(kI32, rounded)), kU16, static_cast<std::uint16_t*>(to));
}

/// `count` elements from index `at`; the lanes after them are 0.
HWY_INLINE Vec load(Input from, int64_t at, int64_t count) {
  if (count == lanes()) return load_whole((from + at).data, from.type);
  std::array<float, kMaxLanes> padded{};
  std::memcpy(padded.data(), (from + at).data, count * size_of(from.type));
  asm volatile("" : : "r"(padded.data()) : "memory");  // the floats are read as 16-bit values
  return load_whole(padded.data(), from.type);
}

/// Loads from an optional buffer, which gives zeros if it is null.
HWY_INLINE Vec load_or_zero(Input from, int64_t at, int64_t count) {
  return from.data == nullptr ? splat(0) : load(from, at, count);
}

HWY_INLINE void store(Vec v, Output to, int64_t at, int64_t count) {
  if (count == lanes()) return store_whole(v, (to + at).data, to.type);
  std::array<float, kMaxLanes> padded;
  store_whole(v, padded.data(), to.type);
  std::memcpy((to + at).data, padded.data(), count * size_of(to.type));
}

/// Calls body(at, count) over [begin, end), a vector at a time and then on the tail.
template <class Body>
HWY_INLINE void for_lanes(int64_t begin, int64_t end, const Body& body) {
  int64_t at = begin;
  for (; at + lanes() <= end; at += lanes()) body(at, lanes());
  if (at < end) body(at, end - at);
}

constexpr float kLowest = -std::numeric_limits<float>::infinity();

HWY_INLINE float largest(const float* values, int64_t begin, int64_t end) {
  Vec best = splat(kLowest);
  for_lanes(begin, end, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    best = hn::Max(best, hn::IfThenElse(hn::FirstN(kF32, n), load({values}, at, n), best));
  });
  return hn::GetLane(hn::MaxOfLanes(kF32, best));
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
