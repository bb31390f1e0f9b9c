#pragma once

#include "models/llm_asr/decoders/token_tables.h"

namespace shardvox::asr {

/// A language model: from a projector's audio tokens and the batch's text to the loss. Its
/// parameters are named "decoder...". Const methods suit any thread.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// The vocabulary is handled in slices of about `slice_elements`. The decoder must outlive the
  /// model's use. Its units end in those of nn::Vocabulary::add_loss().
  virtual void add_units(nn::Model& model, int64_t slice_elements) = 0;

  // A decoder takes the audio as rows of its own sequence, unless it overrides these two methods to
  // take it by cross-attention.
  virtual int64_t rows_for_audio(int64_t tokens) const { return tokens; }
  virtual std::optional<nn::KvCache> audio_cache(int64_t /*states*/) const { return std::nullopt; }

  virtual int64_t layers() const = 0;
  virtual int64_t width() const = 0;
  virtual int64_t vocabulary() const = 0;
  /// The most rows in a sequence.
  virtual int64_t context() const = 0;
  /// The token that its own config says ends a text.
  virtual std::optional<int64_t> eos() const = 0;

  /// Gives the output layer a table of its own. It comes before add_units().
  virtual void untie() = 0;
  virtual const TokenTables& tables() const = 0;
  /// Gives a file's tensors the names of its parameters, where those differ: a tied table has one.
  virtual Weights tidy(Weights weights) const = 0;
  /// Gives a tied table its second name too.
  virtual void add_tied_head(Weights& weights) const = 0;

  /// Fills the position encodings of `text`, such as RoPE's cos and sin.
  virtual void set_positions(TextInput& text, const std::vector<int64_t>& positions,
                             at::Device device) const = 0;

  /// Multiply-adds of a forward pass over one sequence, for balancing the ranks. `states` are the
  /// encoder's.
  virtual double cost(int64_t rows, int64_t labels, int64_t states) const = 0;
};

}  // namespace shardvox::asr
