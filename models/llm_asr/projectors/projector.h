#pragma once

#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// From an encoder's states to the decoder's audio tokens, in the units "projector...".
/// Lengths are in samples, and const methods suit any thread.
class Projector {
 public:
  /// The encoder must outlive the projector.
  explicit Projector(const Encoder& encoder) : encoder_(encoder) {}
  virtual ~Projector() = default;

  virtual void add_units(nn::Model& model) const = 0;

  /// An utterance's rows in the decoder.
  virtual int64_t tokens(int64_t samples) const { return encoder_.states(samples); }
  /// An utterance's rows in the projector's transformer blocks, if there are any.
  virtual std::optional<int64_t> block_rows(int64_t /*samples*/) const { return std::nullopt; }
  /// Gives another trainer's tensors the shapes of its parameters, where those differ.
  virtual Weights tidy(Weights weights) const { return weights; }
  /// Multiply-adds of a forward pass, if they are enough to matter in balancing the ranks.
  virtual double cost(int64_t /*samples*/) const { return 0; }

 protected:
  const Encoder& encoder() const { return encoder_; }

 private:
  const Encoder& encoder_;
};

}  // namespace shardvox::asr
