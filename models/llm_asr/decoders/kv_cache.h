#pragma once

#include "engine/nn/attention.h"

namespace shardvox::asr {

/// The keys and values of the sequences being decoded. A layer's first call holds the prompts;
/// each later one holds one more row per sequence.
class KvCache {
 public:
  /// No sequence may grow beyond `capacity`.
  explicit KvCache(int64_t capacity) : capacity_(capacity) {}

  /// Keeps `k` and `v`, and attends over all that is kept. Shapes are nn::attention's.
  at::Tensor attend(int64_t layer, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                    const nn::Packing& packing);

  /// Before each step after the prompts: the position that each sequence's new row has.
  void begin_step(const std::vector<int64_t>& positions, at::Device device);
  /// Drops all sequences but these.
  void keep(const std::vector<int64_t>& sequences);

 private:
  struct Layer {
    at::Tensor keys;  ///< [sequences, heads, capacity, head size]
    at::Tensor values;
  };

  at::Tensor start(const at::Tensor& packed, const nn::Packing& packing) const;

  int64_t capacity_;
  std::vector<Layer> layers_;
  at::Tensor sequences_;
  at::Tensor positions_;
  at::Tensor visible_;  ///< [sequences, 1, 1, the longest]
};

}  // namespace shardvox::asr
