// Attention for decoding, over keys and values that stay where they were first written.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::nn {

/// The keys and values of one prompt and of all the beams that go on from it, with a slot for each
/// token.
class KvCache {
 public:
  KvCache(int64_t layers, int64_t capacity) : layers_(layers), capacity_(capacity) {}

  /// Fills a layer's first slots, which every beam sees, from [rows, kv_heads, head size].
  void keep_prompt(int64_t layer, const at::Tensor& k, const at::Tensor& v);

 private:
  friend class CachedSequences;

  int64_t layers_;
  int64_t capacity_;
  int64_t prompt_rows_ = 0;
  at::Tensor slots_;  ///< as in kernels::CachedSequence
};

/// Sequences that each add one row, and where their earlier rows are. Their caches must outlive it.
class CachedSequences {
 public:
  struct Sequence {
    const KvCache* cache;  ///< those that share one must adjoin
    /// After the prompt's, ending in that of the new row. None for cross-attention.
    std::span<const int64_t> slots;
  };

  CachedSequences(const std::vector<Sequence>& sequences, at::Device device);

  /// Keeps `k` and `v`, if they are defined, and attends over all that each sequence has kept.
  /// Shapes are those of attention().
  at::Tensor attend(int64_t layer, const at::Tensor& q, const at::Tensor& k = {},
                    const at::Tensor& v = {}) const;

 private:
  int64_t rows_;
  int64_t kv_heads_;
  at::Tensor table_;  ///< a kernels::CachedSequence for each row, and then all their slots
};

}  // namespace shardvox::nn
