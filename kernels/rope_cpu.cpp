#include <algorithm>
#include <cmath>

#include "kernels/rope.h"
#include "kernels/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rope_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

/// Elements of a head's first half, and those of the second half that they rotate with.
struct Pairs {
  Vec low;
  Vec high;
};

HWY_INLINE Pairs load_pairs(Input head, int64_t half, int64_t at, int64_t n) {
  return {load(head, at, n), load(head, half + at, n)};
}

HWY_INLINE void store_pairs(Pairs pairs, Output head, int64_t half, int64_t at, int64_t n) {
  store(pairs.low, head, at, n);
  store(pairs.high, head, half + at, n);
}

HWY_INLINE Pairs times(Pairs a, Pairs b) {
  return {hn::Mul(a.low, b.low), hn::Mul(a.high, b.high)};
}

HWY_INLINE Pairs times(Pairs a, float factor) {
  return times(a, {splat(factor), splat(factor)});
}

HWY_INLINE Vec add_products(Pairs a, Pairs b, Vec total) {
  return hn::MulAdd(a.high, b.high, hn::MulAdd(a.low, b.low, total));
}

HWY_INLINE Pairs rotate(Pairs x, const QkRope& op, float direction, int64_t row, int64_t at,
                        int64_t n) {
  const Vec cos = load({op.cos}, row * op.half + at, n);
  const Vec sin = hn::Mul(load({op.sin}, row * op.half + at, n), splat(direction));
  return {hn::NegMulAdd(x.high, sin, hn::Mul(x.low, cos)),
          hn::MulAdd(x.low, sin, hn::Mul(x.high, cos))};
}

HWY_INLINE float inverse_rms_of(const QkRope& op, Input head) {
  Vec squares = splat(0);
  for_lanes(0, op.half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    const Pairs x = load_pairs(head, op.half, at, n);
    squares = add_products(x, x, squares);
  });
  return 1 / std::sqrt(sum(squares) / static_cast<float>(op.head_size()) + op.eps);
}

void rope_rows(const QkRope op, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t head = 0; head < op.heads(); ++head) {
      const Input x = op.input(row, head);
      const float inverse = op.normalises() ? inverse_rms_of(op, x) : 1;
      if (op.normalises()) op.inverse_rms[row * op.heads() + head] = inverse;
      for_lanes(0, op.half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        Pairs pairs = load_pairs(x, op.half, at, n);
        if (op.normalises())
          pairs = times(times(pairs, inverse), load_pairs(op.weight(head), op.half, at, n));
        store_pairs(rotate(pairs, op, kRotateForward, row, at, n), op.output(row, head), op.half,
                    at, n);
      });
    }
  }
}

/// With g = the gradient rotated back, times the weight:
/// dx = (g - normed * mean(g * normed)) * inverse_rms. `dweight` is optional.
HWY_INLINE void normed_head_backward(const QkRopeBackward& op, int64_t row, int64_t head,
                                     float* dweight) {
  const QkRope& rope = op.forward;
  const int64_t half = rope.half;
  const float inverse = rope.inverse_rms[row * rope.heads() + head];
  const auto load_dy = [&](int64_t at, int64_t n) SHARDVOX_LANES {
    return rotate(load_pairs(op.gradient(row, head), half, at, n), rope, kRotateBack, row, at, n);
  };
  Vec sum_g_normed = splat(0);
  for_lanes(0, half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    const Pairs normed = times(load_pairs(rope.input(row, head), half, at, n), inverse);
    const Pairs dy_normed = times(load_dy(at, n), normed);
    sum_g_normed =
        add_products(dy_normed, load_pairs(rope.weight(head), half, at, n), sum_g_normed);
    if (dweight == nullptr) return;
    const Pairs before = load_pairs({dweight}, half, at, n);
    store_pairs({hn::Add(before.low, dy_normed.low), hn::Add(before.high, dy_normed.high)},
                {dweight}, half, at, n);
  });
  const float mean_g_normed = sum(sum_g_normed) / static_cast<float>(rope.head_size());
  for_lanes(0, half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    const Pairs g = times(load_dy(at, n), load_pairs(rope.weight(head), half, at, n));
    const Pairs along =
        times(load_pairs(rope.input(row, head), half, at, n), inverse * mean_g_normed);
    store_pairs(times({hn::Sub(g.low, along.low), hn::Sub(g.high, along.high)}, inverse),
                op.output(row, head), half, at, n);
  });
}

void backward_rows(const QkRopeBackward op, int64_t part, int64_t parts) {
  const QkRope& rope = op.forward;
  for (int64_t row = part; row < rope.rows; row += parts) {
    for (int64_t head = 0; head < op.heads(); ++head) {
      const bool is_value = head >= rope.heads();
      if (rope.normalises() && !is_value) {
        float* dweight =
            op.trains() ? op.scratch + (head * parts + part) * rope.head_size() : nullptr;
        normed_head_backward(op, row, head, dweight);
        continue;
      }
      for_lanes(0, rope.half, [&](int64_t at, int64_t n) SHARDVOX_LANES {
        const Pairs dy = load_pairs(op.gradient(row, head), rope.half, at, n);
        store_pairs(is_value ? dy : rotate(dy, rope, kRotateBack, row, at, n), op.output(row, head),
                    rope.half, at, n);
      });
    }
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(rope_rows);

void run_cpu(const QkRope& op) {
  parallel_for(
      op.rows, rows_per_grain(op.heads() * op.head_size()),
      [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(rope_rows)(op, begin, end); });
}

HWY_EXPORT(backward_rows);

void run_cpu(const QkRopeBackward& op) {
  const QkRope& rope = op.forward;
  const int64_t size = rope.head_size();
  const int64_t parts = std::min(rope.rows, QkRopeBackward::kParts);
  if (op.trains()) std::fill_n(op.scratch, rope.heads() * parts * size, 0.0F);
  parallel_for(parts, 1, [&](int64_t part, int64_t) {
    HWY_DYNAMIC_DISPATCH(backward_rows)(op, part, parts);
  });
  const int64_t q_rows = rope.q_heads * parts;
  if (op.dq_weight != nullptr) run_cpu(SumRows{{op.scratch}, size, op.dq_weight, q_rows, size});
  if (op.dk_weight != nullptr)
    run_cpu(SumRows{{op.scratch + q_rows * size}, size, op.dk_weight, rope.k_heads * parts, size});
}

}  // namespace shardvox::kernels
#endif
