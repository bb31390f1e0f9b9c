#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// Joins each `stack` encoder states into one, padding an utterance's last with zeros, and maps
/// it through linear, ReLU, linear. Its name is "projector".
void add_stack_projector(nn::Model& model, int64_t inputs, int64_t stack, int64_t hidden,
                         int64_t outputs);

inline int64_t stacked_rows(int64_t states, int64_t stack) {
  return (states + stack - 1) / stack;
}

}  // namespace shardvox::asr
