// Attention within each sequence of a pack, for the CPU alone: a GPU has flash attention.
#pragma once

#include <span>

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// [rows, heads, head size], which may be some columns of a wider matrix.
struct Heads {
  const float* data;
  std::int64_t stride;  ///< from one row to the next
};

struct Attention {
  Heads q;
  Heads k;
  Heads v;
  float* out;      ///< [rows, heads, head size]
  float* log_sum;  ///< [rows, heads]
  std::span<const std::int64_t> lengths;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_size;
  bool causal;                                ///< a sequence's last query sees its last key
  std::span<const std::int64_t> key_lengths;  ///< empty if they are `lengths`, the queries'
};

/// Where one sequence's queries and keys lie in their packs.
struct AttentionSequence {
  std::int64_t query_start;
  std::int64_t queries;
  std::int64_t key_start;
  std::int64_t keys;
};

/// The gradients are contiguous.
struct AttentionBackward {
  Attention forward;  ///< as it was run; `out` and `log_sum` are only read
  const float* dout;
  float* dq;
  float* dk;
  float* dv;
};

void run_cpu(const Attention& op);
void run_cpu(const AttentionBackward& op);

}  // namespace shardvox::kernels
