#include "kernels/quantise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantise_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

constexpr hn::Rebind<std::uint8_t, Tag> kU8;

HWY_INLINE float scale_of(const float* values, int count) {
  Vec top = splat(0);
  Vec poison = top;
  for_lanes(0, count, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    const Vec x = load({values}, at, n);
    top = hn::Max(top, hn::Abs(x));
    poison = hn::MulAdd(x, splat(0), poison);
  });
  return hn::GetLane(hn::MaxOfLanes(kF32, top)) + sum(poison);
}

HWY_INLINE void store_bytes(Vec whole, std::uint8_t* to) {
  hn::StoreU(hn::DemoteTo(kU8, hn::ConvertTo(kI32, whole)), kU8, to);
}

HWY_INLINE void encode_nf4(const float* from, std::uint8_t* to) {
  std::array<std::uint8_t, kGroup> codes;
  for (int64_t run = 0; run < kGroup / kNf4Run; ++run) {
    const float scale = scale_of(from + run * kNf4Run, kNf4Run);
    std::memcpy(to + kGroup / 2 + 4 * run, &scale, 4);
    for (int64_t at = run * kNf4Run; at < (run + 1) * kNf4Run; at += lanes()) {
      const Vec x = hn::Mul(hn::LoadU(kF32, from + at), splat(scale > 0x1p-126F ? 1 / scale : 0));
      Vec code = splat(0);
#pragma GCC unroll 15
      for (unsigned i = 0; i < 15; ++i)
        code = hn::Add(code, hn::IfThenElseZero(hn::Gt(x, splat(nf4_boundary(i))), splat(1)));
      store_bytes(code, &codes[at]);
    }
  }
  for (int64_t i = 0; i < kGroup / 2; ++i) to[i] = codes[2 * i] << 4U | codes[2 * i + 1];
}

void quantise_groups(const Quantise op, const float* offsets, int64_t begin, int64_t end) {
  for (int64_t group = begin; group < end; ++group) {
    const float* from = op.from + group * kGroup;
    std::uint8_t* to = op.to + group * group_bytes(op.quantisation);
    if (op.quantisation == Quantisation::nf4) {
      encode_nf4(from, to);
      continue;
    }
    const float scale = scale_of(from, kGroup);
    std::memcpy(to + kGroup, &scale, 4);
    for (int64_t at = 0; at < kGroup; at += lanes()) {
      const Vec x = scale > 0 ? hn::Div(hn::LoadU(kF32, from + at), splat(scale)) : splat(0);
      Vec root = hn::Abs(x);
      if (op.quantisation != Quantisation::int8) root = hn::Sqrt(root);
      if (op.quantisation == Quantisation::variance8) root = hn::Sqrt(root);
      Vec level = hn::Floor(
          hn::MulAdd(root, splat(levels(op.quantisation)), hn::LoadU(kF32, offsets + at)));
      if (op.quantisation == Quantisation::variance8)
        level = hn::Max(level, hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1)));
      store_bytes(hn::Add(hn::CopySign(level, x), splat(zero_byte(op.quantisation))), to + at);
    }
  }
}

HWY_INLINE void decode_nf4(const std::uint8_t* from, Output to) {
  static constexpr auto kPairs = [] {
    std::array<std::array<float, 2>, 256> pairs{};
    for (unsigned byte = 0; byte < 256; ++byte)
      pairs[byte] = {nf4_value(byte >> 4U), nf4_value(byte & 15U)};
    return pairs;
  }();
  std::array<float, kGroup> values;
  for (int64_t i = 0; i < kGroup / 2; ++i) std::memcpy(&values[2 * i], kPairs[from[i]].data(), 8);
  for (int64_t at = 0; at < kGroup; at += lanes()) {
    float scale = 0;
    std::memcpy(&scale, from + kGroup / 2 + 4 * (at / kNf4Run), 4);
    store(hn::Mul(hn::LoadU(kF32, &values[at]), splat(scale)), to, at, lanes());
  }
}

void dequantise_groups(const Dequantise op, int64_t begin, int64_t end) {
  for (int64_t group = begin; group < end; ++group) {
    const std::uint8_t* from = op.from + group * group_bytes(op.quantisation);
    const Output to = op.to + group * kGroup;
    if (op.quantisation == Quantisation::nf4) {
      decode_nf4(from, to);
      continue;
    }
    float scale = 0;
    std::memcpy(&scale, from + kGroup, 4);
    for (int64_t at = 0; at < kGroup; at += lanes()) {
      const Vec byte = hn::ConvertTo(kF32, hn::PromoteTo(kI32, hn::LoadU(kU8, from + at)));
      Vec x =
          hn::Div(hn::Sub(byte, splat(zero_byte(op.quantisation))), splat(levels(op.quantisation)));
      if (op.quantisation != Quantisation::int8) x = hn::Mul(x, hn::Abs(x));
      if (op.quantisation == Quantisation::variance8) x = hn::Mul(x, x);
      store(hn::Mul(x, splat(scale)), to, at, lanes());
    }
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(quantise_groups);
HWY_EXPORT(dequantise_groups);

void run_cpu(const Quantise& op) {
  std::array<float, kGroup> offsets{};
  for (unsigned index = 0; index < kGroup; ++index) offsets[index] = op.offset(index);
  parallel_for(op.groups, rows_per_grain(kGroup), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(quantise_groups)(op, offsets.data(), begin, end);
  });
}

void run_cpu(const Dequantise& op) {
  parallel_for(op.groups, rows_per_grain(kGroup), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dequantise_groups)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
