// Attention from one new row of each sequence to the keys and values that decoding has kept.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// Where a sequence finds its keys and values. The beams of one prompt share one cache, and
/// adjoin in the table of sequences.
struct CachedSequence {
  void* cache;            ///< [layers, keys and values, kv_heads, capacity, head_size]
  std::int64_t capacity;  ///< in slots
  std::int64_t shared;    ///< every beam sees this many slots from the first on
  std::int64_t own;       ///< and then this many of CachedAttention::slots,
  std::int64_t own_from;  ///< from this index on
};

struct CachedAttention {
  Input q;  ///< [rows, heads, head_size], in the type of the caches
  std::int64_t q_stride;
  /// [rows, kv_heads, head_size]. They are first written to each sequence's last own slot. Null if
  /// no sequence has slots of its own, as in cross-attention.
  Input k;
  Input v;
  std::int64_t k_stride;
  std::int64_t v_stride;
  Output out;                       ///< [rows, heads, head_size]
  const CachedSequence* sequences;  ///< [rows]. Each cache is aligned to 16 bytes
  const std::int64_t* slots;
  std::int64_t rows;
  std::int64_t layer;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_size;

  /// One head's keys in a sequence's cache: [capacity, head_size].
  SHARDVOX_HOST_DEVICE Output keys(const CachedSequence& of, std::int64_t kv_head) const {
    return Output{of.cache, q.type} + (2 * layer * kv_heads + kv_head) * of.capacity * head_size;
  }
  SHARDVOX_HOST_DEVICE Output values(const CachedSequence& of, std::int64_t kv_head) const {
    return keys(of, kv_heads + kv_head);
  }
  /// The slot of a sequence's `index`-th key.
  SHARDVOX_HOST_DEVICE std::int64_t slot(const CachedSequence& of, std::int64_t index) const {
    return index < of.shared ? index : slots[of.own_from + index - of.shared];
  }
};

void run_cpu(const CachedAttention& op);
void run_cuda(const CachedAttention& op, void* stream);

}  // namespace shardvox::kernels
