// The time goes to reading the cache. So a task takes all the queries that share a key head of one
// cache, and each run of keys or values meets them all while it is near.
#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/cached_attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cached_attention_cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardvox::kernels::HWY_NAMESPACE {

constexpr int64_t kRunOfKeys = hn::MaxLanes(kF32);
constexpr int64_t kRunOfValues = 32;

/// One head of one sequence.
struct CachedQuery {
  const CachedSequence* sequence;
  float* q;       ///< scaled
  float* scores;  ///< then probabilities; with room for a run of keys past the last
  float* out;

  int64_t count() const { return sequence->shared + sequence->own; }
};

/// A key head's part of a cache.
template <DType kType>
class CachedHead {
 public:
  CachedHead(const CachedAttention& op, const CachedSequence& sequence, int64_t kv_head)
      : op_(op),
        keys_(op.keys(sequence, kv_head).data),
        values_(op.values(sequence, kv_head).data) {}

  /// For a run of keys from the `first`.
  HWY_INLINE void score(const CachedQuery& query, int64_t first) const {
    std::array<const void*, kRunOfKeys> keys;
    std::array<Vec, kRunOfKeys> sums;
    for (int64_t i = 0; i < kRunOfKeys; ++i) {
      keys[i] = row_of(keys_, query, std::min(first + i, query.count() - 1)).data;
      sums[i] = splat(0);
    }
    for_lanes(0, op_.head_size, [&](int64_t at, int64_t n) SHARDVOX_LANES {
      const Vec q = load({query.q}, at, n);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kRunOfKeys; ++i)
        sums[i] = hn::MulAdd(q, load({keys[i], kType}, at, n), sums[i]);
    });
    hn::StoreU(sum_each(sums), kF32, query.scores + first);
  }

  /// Adds a run of values from the `first`, each times its probability.
  HWY_INLINE void add_values(const CachedQuery& query, int64_t first) const {
    constexpr int64_t kVectors = 4;
    int64_t at = 0;
    for (; at + kVectors * lanes() <= op_.head_size; at += kVectors * lanes())
      add_columns<kVectors>(query, first, at, lanes());
    for_lanes(at, op_.head_size, [&](int64_t rest, int64_t n) SHARDVOX_LANES {
      add_columns<1>(query, first, rest, n);
    });
  }

  /// Asks for the values of a run of keys, which are next in use.
  HWY_INLINE void prefetch_values(int64_t first) const {
    constexpr int64_t kLineBytes = 64;
    const auto* start =
        static_cast<const char*>((Input{values_, kType} + first * op_.head_size).data);
    for (int64_t at = 0; at < kRunOfKeys * op_.head_size * size_of(kType); at += kLineBytes)
      __builtin_prefetch(start + at, 0, 2);
  }

 private:
  HWY_INLINE Input row_of(const void* matrix, const CachedQuery& query, int64_t index) const {
    return Input{matrix, kType} + op_.slot(*query.sequence, index) * op_.head_size;
  }

  template <int64_t kVectors>
  HWY_INLINE void add_columns(const CachedQuery& query, int64_t first, int64_t at,
                              int64_t n) const {
    std::array<Vec, kVectors> sums;
    for (int64_t j = 0; j < kVectors; ++j) sums[j] = load({query.out}, at + j * lanes(), n);
    const int64_t end = std::min(first + kRunOfValues, query.count());
    for (int64_t index = first; index < end; ++index) {
      const Vec probability = splat(query.scores[index]);
      const Input value = row_of(values_, query, index);
#pragma GCC unroll 4
      for (int64_t j = 0; j < kVectors; ++j)
        sums[j] = hn::MulAdd(probability, load(value, at + j * lanes(), n), sums[j]);
    }
    for (int64_t j = 0; j < kVectors; ++j) store(sums[j], {query.out}, at + j * lanes(), n);
  }

  const CachedAttention& op_;
  const void* keys_;
  const void* values_;
};

HWY_INLINE void copy_scaled(Input from, Output to, int64_t count, float scale) {
  for_lanes(0, count, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    store(hn::Mul(load(from, at, n), splat(scale)), to, at, n);
  });
}

HWY_INLINE void softmax_in_place(float* scores, int64_t count) {
  const Vec top = splat(largest(scores, 0, count));
  Vec total = splat(0);
  for_lanes(0, count, [&](int64_t at, int64_t n) SHARDVOX_LANES {
    const Vec weight = exp(hn::Sub(load({scores}, at, n), top));
    total = hn::Add(total, hn::IfThenElseZero(hn::FirstN(kF32, n), weight));
    store(weight, {scores}, at, n);
  });
  copy_scaled({scores}, {scores}, count, 1 / sum(total));
}

template <DType kType>
HWY_NOINLINE void attend_to_head(const CachedAttention op, std::span<const CachedQuery> queries,
                                 int64_t kv_head, int64_t most_keys) {
  const CachedSequence& any = *queries.front().sequence;
  const CachedHead<kType> head(op, any, kv_head);
  for (int64_t first = 0; first < most_keys; first += kRunOfKeys) {
    if (first < any.shared) head.prefetch_values(first);
    for (const CachedQuery& query : queries) {
      if (first < query.count()) head.score(query, first);
    }
  }
  for (const CachedQuery& query : queries) softmax_in_place(query.scores, query.count());
  for (int64_t first = 0; first < most_keys; first += kRunOfValues) {
    for (const CachedQuery& query : queries) head.add_values(query, first);
  }
}

void keep_newest(const CachedAttention& op, int64_t row, int64_t kv_head) {
  const CachedSequence& sequence = op.sequences[row];
  if (sequence.own == 0) return;
  const int64_t from = kv_head * op.head_size;
  const int64_t to = op.slot(sequence, sequence.shared + sequence.own - 1) * op.head_size;
  const int64_t bytes = op.head_size * size_of(op.q.type);
  std::memcpy((op.keys(sequence, kv_head) + to).data, (op.k + (row * op.k_stride + from)).data,
              bytes);
  std::memcpy((op.values(sequence, kv_head) + to).data, (op.v + (row * op.v_stride + from)).data,
              bytes);
}

/// For the rows of one cache.
void attend_to_cache(const CachedAttention& op, int64_t first_row, int64_t end_row,
                     int64_t kv_head) {
  const int64_t group = op.heads / op.kv_heads;
  int64_t most_keys = 0;
  for (int64_t row = first_row; row < end_row; ++row) {
    keep_newest(op, row, kv_head);
    most_keys = std::max(most_keys, op.sequences[row].shared + op.sequences[row].own);
  }

  const int64_t per_query = 2 * op.head_size + most_keys + kRunOfKeys;
  thread_local std::vector<float> room;
  room.assign((end_row - first_row) * group * per_query, 0);
  std::vector<CachedQuery> queries;
  const float scale = 1 / std::sqrt(static_cast<float>(op.head_size));
  for (int64_t row = first_row; row < end_row; ++row) {
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      float* const own = room.data() + std::ssize(queries) * per_query;
      queries.push_back({.sequence = &op.sequences[row],
                         .q = own,
                         .scores = own + 2 * op.head_size,
                         .out = own + op.head_size});
      copy_scaled(op.q + (row * op.q_stride + head * op.head_size), {own}, op.head_size, scale);
    }
  }

  static constexpr std::array kByType{&attend_to_head<DType::f32>, &attend_to_head<DType::bf16>,
                                      &attend_to_head<DType::f16>};
  kByType.at(static_cast<std::size_t>(op.q.type))(op, queries, kv_head, most_keys);

  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    const int64_t head = (first_row + i / group) * op.heads + kv_head * group + i % group;
    copy_scaled({queries[i].out}, op.out + head * op.head_size, op.head_size, 1);
  }
}

void attend_to_caches(const CachedAttention& op) {
  std::vector<int64_t> starts;
  for (int64_t row = 0; row < op.rows; ++row) {
    if (row == 0 || op.sequences[row].cache != op.sequences[row - 1].cache) starts.push_back(row);
  }
  const int64_t caches = std::ssize(starts);
  starts.push_back(op.rows);
  parallel_for(caches * op.kv_heads, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t cache = task / op.kv_heads;
    attend_to_cache(op, starts[cache], starts[cache + 1], task % op.kv_heads);
  });
}

}  // namespace shardvox::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardvox::kernels {

HWY_EXPORT(attend_to_caches);

void run_cpu(const CachedAttention& op) {
  HWY_DYNAMIC_DISPATCH(attend_to_caches)(op);
}

}  // namespace shardvox::kernels
#endif
