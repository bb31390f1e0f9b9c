#pragma once

#include "engine/base/weights.h"
#include "models/llm_asr/batch.h"
#include "models/llm_asr/decoders/llama_config.h"

namespace shardvox::asr {

/// The language model, under the name "decoder". Its units take the projected audio to the loss.
class Decoder {
 public:
  /// The vocabulary is handled in slices of about `slice_elements`.
  Decoder(nn::Model& model, DecoderConfig config, int64_t slice_elements);

  /// Leaves one name for a tied table, and drops what older files store needlessly.
  Weights tidy(Weights weights) const;
  /// Gives a tied table its second name too.
  void add_tied_head(Weights& weights) const;

  const DecoderConfig& config() const { return config_; }
  /// Multiply-adds of a forward pass over one sequence.
  double cost(int64_t rows, int64_t labels) const;
  /// Of one of its units, for a batch of this size.
  UnitMemory memory(const nn::Unit& unit, int64_t rows, int64_t labels) const;
  /// Sets the RoPE angles of rows at these positions.
  void set_positions(TextInput& text, const std::vector<int64_t>& positions,
                     at::Device device) const;

  // For decoding, with every parameter gathered.
  /// The units up to here turn a batch into the hidden states of its scored rows.
  std::size_t hidden_units() const { return hidden_units_; }
  /// Those states for a batch with no audio.
  at::Tensor run_text(const SpeechBatch& batch) const;
  at::Tensor logits(const at::Tensor& hidden) const { return head_.logits(hidden); }

 private:
  void add_layer(nn::Model& model, int64_t index) const;

  const nn::Model& model_;
  DecoderConfig config_;
  nn::Vocabulary embedding_;
  nn::Vocabulary head_;
  const nn::Parameter* final_norm_ = nullptr;
  std::size_t first_layer_unit_ = 0;
  std::size_t hidden_units_ = 0;
};

}  // namespace shardvox::asr
