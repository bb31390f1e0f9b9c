#include "kernels/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dropout_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

using Bits = hn::Vec<decltype(kU32)>;

HWY_INLINE Bits mix(Bits x) {  // mix32(), on every lane
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU32, kMix32First));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kU32, kMix32Second));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

/// The lanes, from column `at` on, that the mask drops whose key for this row is `seed`.
HWY_INLINE auto dropped_lanes(const DropoutMasks& masks, std::uint64_t seed, int64_t at) {
  const Bits low = hn::Set(kU32, static_cast<std::uint32_t>(seed));
  const Bits high = hn::Set(kU32, static_cast<std::uint32_t>(seed >> 32U));
  const Bits column = hn::Add(hn::Iota(kU32, 0), hn::Set(kU32, static_cast<std::uint32_t>(at)));
  const Bits draw =
      hn::ShiftRight<DropoutMasks::kUnusedBits>(mix(hn::Add(mix(hn::Xor(column, low)), high)));
  const auto threshold = hn::Set(kI32, static_cast<std::int32_t>(masks.threshold()));
  return hn::RebindMask(kF32, hn::Lt(hn::BitCast(kI32, draw), threshold));
}

void dropout_rows(const MultiDropout op, int64_t begin, int64_t end) {
  const DropoutMasks& masks = op.masks;
  const Vec scale = splat(1 / (1 - masks.rate));
  for (int64_t row = begin; row < end; ++row) {
    std::array<std::uint64_t, DropoutMasks::kMost> seeds{};
    for (int mask = 0; mask < masks.count; ++mask)
      seeds[mask] = combine(masks.row_keys[row], masks.keys[mask]);
    const int64_t first = row * masks.width;
    const bool backward = op.dx.data != nullptr;
    for_lanes(0, masks.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec x = hn::Mul(load(op.x, first + at, n), scale);
      Vec dx = load_or_zero(op.dx, first + at, n);
      for (int mask = 0; mask < masks.count; ++mask) {
        const auto dropped = dropped_lanes(masks, seeds[mask], at);
        const int64_t index = mask * masks.elements() + first + at;
        if (backward)
          dx = hn::Add(dx, hn::IfThenZeroElse(dropped, hn::Mul(load(op.y, index, n), scale)));
        store(hn::IfThenZeroElse(dropped, x), op.y, index, n);
      }
      if (backward) store(dx, op.dx, first + at, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(dropout_rows);

void run_cpu(const MultiDropout& op) {
  if (op.masks.count == 0) return;
  parallel_for(op.masks.rows, rows_per_grain(op.masks.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dropout_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
