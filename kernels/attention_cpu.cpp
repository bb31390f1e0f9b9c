// The scores exist for one tile of queries and keys at a time, and are made again for the backward
// pass.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/attention.h"
#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_cpu.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

/// Some queries of one head and one sequence. They meet the keys that they see a tile at a time.
///
///   S = scale Q K^T    P = softmax(S)    O = P V
///   dP = dO V^T    dS = scale P (dP - rowsum(dO O))    dQ = dS K    dK += dS^T Q    dV += P^T dO
class QueryBlock {
 public:
  /// Smaller blocks skip more of the masked keys, and larger ones pack the keys less often.
  static int64_t most_rows(const Attention& op) { return op.causal ? kCausalRows : kRows; }

  /// `first` is the block's first row in its sequence.
  QueryBlock(const Attention& op, const AttentionSequence& sequence, int64_t head, int64_t first)
      : op_(op),
        head_(head),
        query_row_(sequence.query_start + first),
        key_row_(sequence.key_start),
        position_(sequence.keys - sequence.queries + first),
        rows_(std::min(most_rows(op), sequence.queries - first)),
        keys_(op.causal ? position_ + rows_ : sequence.keys),
        scale_(1 / std::sqrt(static_cast<float>(op.head_size))) {}

  /// An online softmax: what a row has summed is rescaled whenever its largest score rises.
  void forward() const {
    float* const probabilities = scratch();
    std::array<float, kRows> tops;
    tops.fill(kLowest);
    std::array<float, kRows> totals{};
    for (Tile tile = tile_from(0); tile.keys > 0; tile = tile_from(tile.first + tile.keys)) {
      gemm_to_scores(query_rows(op_.q), key_rows(op_.k, tile), tile, scale_, probabilities);
      for (int64_t row = 0; row < rows_; ++row) {
        float* const line = probabilities + row * kStride;
        const float top = std::max(tops[row], largest(line, 0, visible_keys(row, tile)));
        if (tile.first > 0 && top > tops[row]) {
          const float shrinkage = std::exp(tops[row] - top);
          totals[row] *= shrinkage;
          scale_output(row, shrinkage);
        }
        tops[row] = top;
        totals[row] += exponentiate(line, row, tile, top);
      }
      gemm_onto_query_rows(probabilities, key_rows(op_.v, tile), tile, op_.out);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      scale_output(row, 1 / totals[row]);
      log_sum(row) = tops[row] + std::log(totals[row]);
    }
  }

  void backward(const AttentionBackward& op) const {
    float* const probabilities = scratch();
    float* const d_scores = probabilities + rows_ * kStride;
    const Heads dout = query_rows({op.dout, width()});
    const std::array<float, kRows> row_sums = dot_with_output(dout);
    for (Tile tile = tile_from(0); tile.keys > 0; tile = tile_from(tile.first + tile.keys)) {
      gemm_to_scores(query_rows(op_.q), key_rows(op_.k, tile), tile, scale_, probabilities);
      gemm_to_scores(dout, key_rows(op_.v, tile), tile, 1, d_scores);  // dP, until it is made dS
      for (int64_t row = 0; row < rows_; ++row) {
        exponentiate(probabilities + row * kStride, row, tile, log_sum(row));
        for (int64_t at = row * kStride; at < row * kStride + tile.keys; at += lanes()) {
          const Vec scaled = hn::Mul(hn::LoadU(kF32, probabilities + at), splat(scale_));
          const Vec centred = hn::Sub(hn::LoadU(kF32, d_scores + at), splat(row_sums[row]));
          hn::StoreU(hn::Mul(scaled, centred), kF32, d_scores + at);
        }
      }
      gemm_onto_query_rows(d_scores, key_rows(op_.k, tile), tile, op.dq);
      gemm_onto_key_rows(probabilities, dout, tile, op.dv);
      gemm_onto_key_rows(d_scores, query_rows(op_.q), tile, op.dk);
    }
  }

 private:
  // Two tiles of scores stay in the second-level cache.
  static constexpr int64_t kCausalRows = 48;
  static constexpr int64_t kRows = 192;
  static constexpr int64_t kTileKeys = 256;
  // Rows that are a power of two apart would compete for the same sets of the cache.
  static constexpr int64_t kStride = kTileKeys + kMaxLanes;

  /// Consecutive keys of the sequence.
  struct Tile {
    int64_t first;
    int64_t keys;
  };

  Tile tile_from(int64_t first) const { return {first, std::min(kTileKeys, keys_ - first)}; }
  int64_t width() const { return op_.heads * op_.head_size; }
  int64_t query_offset(int64_t stride) const { return query_row_ * stride + head_ * op_.head_size; }
  int64_t key_offset(int64_t stride, Tile tile) const {
    const int64_t kv_head = head_ / (op_.heads / op_.kv_heads);
    return (key_row_ + tile.first) * stride + kv_head * op_.head_size;
  }
  Heads query_rows(Heads all) const { return {all.data + query_offset(all.stride), all.stride}; }
  Heads key_rows(Heads all, Tile tile) const {
    return {all.data + key_offset(all.stride, tile), all.stride};
  }
  int64_t visible_keys(int64_t row, Tile tile) const {
    if (!op_.causal) return tile.keys;
    return std::clamp<int64_t>(position_ + row + 1 - tile.first, 0, tile.keys);
  }
  float& log_sum(int64_t row) const { return op_.log_sum[(query_row_ + row) * op_.heads + head_]; }

  /// For two tiles of scores.
  static float* scratch() {
    thread_local const auto floats = hwy::AllocateAligned<float>(2 * kRows * kStride);
    return floats.get();
  }

  /// exp(score - shift), and 0 for a masked key. Returns the sum.
  float exponentiate(float* line, int64_t row, Tile tile, float shift) const {
    Vec total = splat(0);
    int64_t end = 0;
    for_lanes(0, visible_keys(row, tile), [&](int64_t at, int64_t n) SHARDVOX_LANES {
      Vec term = exp(hn::Sub(hn::LoadU(kF32, line + at), splat(shift)));
      if (n < lanes()) term = hn::IfThenElseZero(hn::FirstN(kF32, n), term);
      hn::StoreU(term, kF32, line + at);
      total = hn::Add(total, term);
      end = at + lanes();
    });
    if (end < tile.keys) std::fill(line + end, line + tile.keys, 0);
    return sum(total);
  }

  void scale_output(int64_t row, float factor) const {
    float* const out = op_.out + query_offset(width()) + row * width();
    for_lanes(0, op_.head_size, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      store(hn::Mul(load({out}, at, n), splat(factor)), {out}, at, n);
    });
  }

  /// rowsum(dO O).
  std::array<float, kRows> dot_with_output(Heads dout) const {
    const Heads out = query_rows({op_.out, width()});
    std::array<float, kRows> sums;
    for (int64_t row = 0; row < rows_; ++row) {
      Vec products = splat(0);
      for_lanes(
          row * width(), row * width() + op_.head_size, [&](int64_t at, int64_t n) SHARDVOX_LANES {
            products = hn::MulAdd(load({dout.data}, at, n), load({out.data}, at, n), products);
          });
      sums[row] = sum(products);
    }
    return sums;
  }

  /// scores = scale * queries keys^T.
  void gemm_to_scores(Heads queries, Heads keys, Tile tile, float scale, float* scores) const {
    run_cpu(Product{.a = queries.data,
                    .a_layout = {queries.stride},
                    .b = keys.data,
                    .b_layout = {keys.stride, /*transposed=*/true},
                    .out = scores,
                    .out_stride = kStride,
                    .rows = rows_,
                    .columns = tile.keys,
                    .depth = op_.head_size,
                    .keep = 0,
                    .scale = scale});
  }

  /// This block's rows of `out` += scores values. The first tile starts them from zero.
  void gemm_onto_query_rows(const float* scores, Heads values, Tile tile, float* out) const {
    run_cpu(Product{.a = scores,
                    .a_layout = {kStride},
                    .b = values.data,
                    .b_layout = {values.stride},
                    .out = out + query_offset(width()),
                    .out_stride = width(),
                    .rows = rows_,
                    .columns = op_.head_size,
                    .depth = tile.keys,
                    .keep = tile.first == 0 ? 0.0F : 1.0F});
  }

  /// The tile's rows of `out` += scores^T values.
  void gemm_onto_key_rows(const float* scores, Heads values, Tile tile, float* out) const {
    const int64_t kv_width = op_.kv_heads * op_.head_size;
    run_cpu(Product{.a = scores,
                    .a_layout = {kStride, /*transposed=*/true},
                    .b = values.data,
                    .b_layout = {values.stride},
                    .out = out + key_offset(kv_width, tile),
                    .out_stride = kv_width,
                    .rows = tile.keys,
                    .columns = op_.head_size,
                    .depth = rows_,
                    .keep = 1});
  }

  const Attention& op_;
  int64_t head_;
  int64_t query_row_;  ///< the block's first, in the pack
  int64_t key_row_;    ///< the sequence's first, in the pack
  int64_t position_;   ///< of the block's first query among the keys, for the causal mask
  int64_t rows_;
  int64_t keys_;
  float scale_;
};

void attend_head(const Attention& op, const AttentionSequence& sequence, int64_t head) {
  for (int64_t first = 0; first < sequence.queries; first += QueryBlock::most_rows(op))
    QueryBlock(op, sequence, head, first).forward();
}

/// All heads that share a key head, since they add to the same gradients.
void attend_group_backward(const AttentionBackward& op, const AttentionSequence& sequence,
                           int64_t kv_head) {
  const Attention& forward = op.forward;
  for (int64_t row = sequence.key_start; row < sequence.key_start + sequence.keys; ++row) {
    for (float* gradient : {op.dk, op.dv})
      std::fill_n(gradient + (row * forward.kv_heads + kv_head) * forward.head_size,
                  forward.head_size, 0);
  }
  const int64_t group = forward.heads / forward.kv_heads;
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    for (int64_t first = 0; first < sequence.queries; first += QueryBlock::most_rows(forward))
      QueryBlock(forward, sequence, head, first).backward(op);
  }
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {
namespace {

/// Calls body(sequence, head). Each thread gets a run of heads, and so sequences of all lengths.
void for_heads(const Attention& op, int64_t heads,
               const std::function<void(const AttentionSequence&, int64_t)>& body) {
  const std::span key_lengths = op.key_lengths.empty() ? op.lengths : op.key_lengths;
  std::vector<AttentionSequence> sequences;
  int64_t query_start = 0;
  int64_t key_start = 0;
  for (std::size_t i = 0; i < op.lengths.size(); ++i) {
    sequences.push_back({query_start, op.lengths[i], key_start, key_lengths[i]});
    query_start += op.lengths[i];
    key_start += key_lengths[i];
  }
  const int64_t count = std::ssize(sequences);
  parallel_for(count * heads, 1, [&](int64_t index, int64_t /*end*/) {
    body(sequences[index % count], index / count);
  });
}

}  // namespace

HWY_EXPORT(attend_head);

void run_cpu(const Attention& op) {
  for_heads(op, op.heads, [&](const AttentionSequence& sequence, int64_t head) {
    HWY_DYNAMIC_DISPATCH(attend_head)(op, sequence, head);
  });
}

HWY_EXPORT(attend_group_backward);

void run_cpu(const AttentionBackward& op) {
  for_heads(op.forward, op.forward.kv_heads,
            [&](const AttentionSequence& sequence, int64_t kv_head) {
              HWY_DYNAMIC_DISPATCH(attend_group_backward)(op, sequence, kv_head);
            });
}

}  // namespace shardvox::kernels
#endif
