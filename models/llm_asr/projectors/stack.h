#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// Joins each `stack` encoder states into one, and maps it through linear, ReLU, linear.
struct StackProjector {
  int64_t stack;
  int64_t hidden;  ///< 0 for a single linear layer
  int64_t outputs;
  bool drops_partial;  ///< an utterance's last stack, rather than filling it with zeros
  bool keeps_padding;  ///< the states of the encoder's padding become tokens too

  int64_t rows(int64_t states) const { return (states + (drops_partial ? 0 : stack - 1)) / stack; }

  /// Adds the unit "projector". `kept` gives the states that it takes of an utterance's samples.
  void add(nn::Model& model, int64_t inputs, std::function<int64_t(int64_t)> kept) const;
};

}  // namespace shardvox::asr
