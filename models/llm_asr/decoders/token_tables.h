#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// A decoder's embedding and output layer, which may be one table.
class TokenTables {
 public:
  static constexpr const char* kHead = "decoder.lm_head.weight";

  TokenTables(std::string embedding_name, int64_t vocabulary, int64_t width, bool tied)
      : embedding_name_(std::move(embedding_name)),
        vocabulary_(vocabulary),
        width_(width),
        tied_(tied) {}

  /// Adds the units that fill the rows of the batch's tokens, which are zero until then.
  void add_embedding(nn::Model& model, int64_t slice_elements);
  /// Adds the units that take the scored rows' hidden states to the loss.
  void add_loss(nn::Model& model) const;

  /// Whether the base's one table is two here.
  bool was_untied() const { return was_untied_; }
  /// Whether one table cannot be what `changes` make of it: they have two that differ, or only one
  /// of the two.
  bool would_split(const Weights& changes) const;
  /// Whether a file has an output layer that differs from its embedding, where the two are tied.
  bool has_own_head(const Weights& weights) const;
  /// The name of the output layer's parameter.
  const std::string& head_name() const;
  /// For a base's tensors. An untied output layer that they lack starts as the embedding.
  void add_untied_head(Weights& weights) const;

  /// The tables' part of Decoder's methods of the same names.
  void untie();
  Weights tidy(Weights weights) const;
  void add_tied_head(Weights& weights) const;

 private:
  std::string embedding_name_;
  int64_t vocabulary_;
  int64_t width_;
  bool tied_;
  bool was_untied_ = false;
  std::optional<nn::Vocabulary> embedding_;
  std::optional<nn::Vocabulary> head_;
};

}  // namespace shardvox::asr
