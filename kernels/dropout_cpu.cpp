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

void dropout_rows(const Dropout op, int64_t begin, int64_t end) {
  const auto threshold = hn::Set(kI32, static_cast<std::int32_t>(op.threshold()));
  const Vec scale = splat(1 / (1 - op.rate));
  for (int64_t row = begin; row < end; ++row) {
    const std::uint64_t seed = combine(op.row_keys[row], op.key);
    const Bits low = hn::Set(kU32, static_cast<std::uint32_t>(seed));
    const Bits high = hn::Set(kU32, static_cast<std::uint32_t>(seed >> 32U));
    for_lanes(0, op.width, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Bits column = hn::Add(hn::Iota(kU32, 0), hn::Set(kU32, static_cast<std::uint32_t>(at)));
      const auto draw =
          hn::BitCast(kI32, hn::ShiftRight<8>(mix(hn::Add(mix(hn::Xor(column, low)), high))));
      const auto dropped = hn::RebindMask(kF32, hn::Lt(draw, threshold));
      const int64_t index = row * op.width + at;
      store(hn::IfThenZeroElse(dropped, hn::Mul(load(op.x, index, n), scale)), op.y, index, n);
    });
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(dropout_rows);

void run_cpu(const Dropout& op) {
  parallel_for(op.rows, rows_per_grain(op.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dropout_rows)(op, begin, end);
  });
}

}  // namespace shardvox::kernels
#endif
