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

  /// For cross-attention: each layer in turn gives its keys and values of the utterances' audio.
  void keep_audio(const at::Tensor& k, const at::Tensor& v, const nn::Packing& packing);
  /// Attends from each sequence's new row to its utterance's audio, which its beams share.
  at::Tensor attend_to_audio(int64_t layer, const at::Tensor& q) const;

  /// Before each step after the prompts: the position that each sequence's new row has.
  void begin_step(const std::vector<int64_t>& positions, at::Device device);
  /// Drops all sequences but these, among which an utterance's must stay together and in order.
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

  std::vector<Layer> audio_;  ///< [states, heads, head size]
  nn::Packing audio_packing_;
  std::vector<int64_t> utterances_;  ///< of each sequence
  nn::Packing beams_;                ///< how many sequences each utterance has
};

}  // namespace shardvox::asr
