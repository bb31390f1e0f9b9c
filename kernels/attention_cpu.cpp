// The scores exist for one block of queries at a time, and are made again for the backward pass.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/attention.h"
#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

/// Some queries of one head and one sequence, with the keys that they see.
class Queries {
 public:
  /// Smaller blocks skip more of the hidden keys, and larger ones pack the keys less often.
  static int64_t most(const Attention& op) { return op.causal ? 48 : 96; }

  Queries(const Attention& op, int64_t start, int64_t length, int64_t head, int64_t first)
      : op_(op),
        start_(start),
        head_(head),
        first_(first),
        rows_(std::min(most(op), length - first)),
        keys_(op.causal ? first + rows_ : length),
        stride_((keys_ + kMaxLanes - 1) / kMaxLanes * kMaxLanes),
        scale_(1 / std::sqrt(static_cast<float>(op.head_size))) {}

  void forward() const {
    float* const shares = room();
    match(own(op_.q), shared(op_.k), scale_, shares);
    for (int64_t row = 0; row < rows_; ++row) {
      float* const line = shares + row * stride_;
      const float top = largest(line, 0, seen(row));
      const float total = exponentiate(line, row, top);
      for (int64_t at = 0; at < keys_; at += lanes())
        hn::StoreU(hn::Mul(hn::LoadU(kF32, line + at), splat(1 / total)), kF32, line + at);
      log_sum(row) = top + std::log(total);
    }
    mix(shares, shared(op_.v), op_.out);
  }

  void backward(const AttentionBackward& op) const {
    float* const shares = room();
    float* const slopes = shares + rows_ * stride_;
    const Heads dout = own({op.dout, width()});
    const Heads out = own({op_.out, width()});
    match(own(op_.q), shared(op_.k), scale_, shares);
    match(dout, shared(op_.v), 1, slopes);
    for (int64_t row = 0; row < rows_; ++row) {
      Vec products = splat(0);
      for_lanes(
          row * width(), row * width() + op_.head_size, [&](int64_t at, int64_t n) SHARDVOX_LANES {
            products = hn::MulAdd(load({dout.data}, at, n), load({out.data}, at, n), products);
          });
      const Vec mean = splat(sum(products));
      exponentiate(shares + row * stride_, row, log_sum(row));
      for (int64_t at = row * stride_; at < row * stride_ + keys_; at += lanes()) {
        const Vec share = hn::Mul(hn::LoadU(kF32, shares + at), splat(scale_));
        hn::StoreU(hn::Mul(share, hn::Sub(hn::LoadU(kF32, slopes + at), mean)), kF32, slopes + at);
      }
    }
    mix(slopes, shared(op_.k), op.dq);
    spread(shares, dout, op.dv);
    spread(slopes, own(op_.q), op.dk);
  }

 private:
  int64_t width() const { return op_.heads * op_.head_size; }
  int64_t kv_column() const { return head_ / (op_.heads / op_.kv_heads) * op_.head_size; }
  int64_t offset(int64_t stride) const {
    return (start_ + first_) * stride + head_ * op_.head_size;
  }
  Heads own(Heads all) const { return {all.data + offset(all.stride), all.stride}; }
  Heads shared(Heads all) const {
    return {all.data + start_ * all.stride + kv_column(), all.stride};
  }
  int64_t seen(int64_t row) const { return op_.causal ? first_ + row + 1 : keys_; }
  float& log_sum(int64_t row) const {
    return op_.log_sum[(start_ + first_ + row) * op_.heads + head_];
  }

  /// For two matrices of [rows, keys], each row padded to whole vectors.
  float* room() const {
    thread_local std::vector<float> floats;
    floats.resize(std::max<std::size_t>(floats.size(), 2 * rows_ * stride_));
    return floats.data();
  }

  /// exp(score - shift), and 0 for a hidden key. Returns the sum.
  float exponentiate(float* line, int64_t row, float shift) const {
    Vec total = splat(0);
    int64_t at = 0;
    for (; at < seen(row); at += lanes()) {
      const Vec term = hn::IfThenElseZero(hn::FirstN(kF32, std::min(lanes(), seen(row) - at)),
                                          exp(hn::Sub(hn::LoadU(kF32, line + at), splat(shift))));
      hn::StoreU(term, kF32, line + at);
      total = hn::Add(total, term);
    }
    std::fill(line + at, line + stride_, 0);
    return sum(total);
  }

  /// scores = scale * queries keys^T.
  void match(Heads queries, Heads keys, float scale, float* scores) const {
    run_cpu(Product{queries.data,
                    {queries.stride},
                    keys.data,
                    {keys.stride, true},
                    scores,
                    stride_,
                    rows_,
                    keys_,
                    op_.head_size,
                    0,
                    scale});
  }

  /// These queries' part of `to` = weights values.
  void mix(const float* weights, Heads values, float* to) const {
    run_cpu(Product{weights,
                    {stride_},
                    values.data,
                    {values.stride},
                    to + offset(width()),
                    width(),
                    rows_,
                    op_.head_size,
                    keys_});
  }

  /// The keys' part of `to` += weights^T values.
  void spread(const float* weights, Heads values, float* to) const {
    const int64_t stride = op_.kv_heads * op_.head_size;
    run_cpu(Product{weights,
                    {stride_, true},
                    values.data,
                    {values.stride},
                    to + start_ * stride + kv_column(),
                    stride,
                    keys_,
                    op_.head_size,
                    rows_,
                    1});
  }

  const Attention& op_;
  int64_t start_;  ///< the sequence's first row in the pack
  int64_t head_;
  int64_t first_;  ///< the block's first row in the sequence
  int64_t rows_;
  int64_t keys_;
  int64_t stride_;
  float scale_;
};

void attend_head(const Attention& op, int64_t start, int64_t length, int64_t head) {
  for (int64_t first = 0; first < length; first += Queries::most(op))
    Queries(op, start, length, head, first).forward();
}

/// All heads that share a key head, since they add to the same gradients.
void attend_group_backward(const AttentionBackward& op, int64_t start, int64_t length,
                           int64_t kv_head) {
  const Attention& forward = op.forward;
  for (int64_t row = start; row < start + length; ++row) {
    for (float* gradient : {op.dk, op.dv})
      std::fill_n(gradient + (row * forward.kv_heads + kv_head) * forward.head_size,
                  forward.head_size, 0);
  }
  const int64_t group = forward.heads / forward.kv_heads;
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    for (int64_t first = 0; first < length; first += Queries::most(forward))
      Queries(forward, start, length, head, first).backward(op);
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {
namespace {

/// Calls body(first row, length, head). Each thread gets a run of heads, and so sequences of all
/// lengths.
void for_heads(std::span<const int64_t> lengths, int64_t heads,
               const std::function<void(int64_t, int64_t, int64_t)>& body) {
  std::vector<int64_t> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), int64_t{0});
  const int64_t count = std::ssize(lengths);
  parallel_for(count * heads, 1, [&](int64_t index, int64_t /*end*/) {
    body(starts[index % count], lengths[index % count], index / count);
  });
}

}  // namespace

HWY_EXPORT(attend_head);

void run_cpu(const Attention& op) {
  for_heads(op.lengths, op.heads, [&](int64_t start, int64_t length, int64_t head) {
    HWY_DYNAMIC_DISPATCH(attend_head)(op, start, length, head);
  });
}

HWY_EXPORT(attend_group_backward);

void run_cpu(const AttentionBackward& op) {
  for_heads(op.forward.lengths, op.forward.kv_heads,
            [&](int64_t start, int64_t length, int64_t kv_head) {
              HWY_DYNAMIC_DISPATCH(attend_group_backward)(op, start, length, kv_head);
            });
}

}  // namespace shardvox::kernels
#endif
