#pragma once

#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

struct StackConfig {
  int64_t stack;
  int64_t hidden;  ///< 0 for a single linear layer
  int64_t outputs;
  bool drops_partial;  ///< an utterance's last stack, rather than filling it with zeros
  bool keeps_padding;  ///< the states of the encoder's padding become tokens too
};

/// Joins each `stack` encoder states into one, and maps it through linear, ReLU, linear.
std::unique_ptr<Projector> make_stack_projector(const Encoder& encoder, const StackConfig& config);

}  // namespace shardvox::asr
