#pragma once

#include "models/llm_asr/projectors/stacking.h"

namespace shardvox::asr {

struct StackConfig {
  Stacking stacking;
  int64_t hidden;  ///< 0 for a single linear layer
  int64_t outputs;
};

/// Stacks the encoder's outputs, and maps them through linear, ReLU, linear.
std::unique_ptr<Projector> make_stack_projector(const Encoder& encoder, const StackConfig& config);

}  // namespace shardvox::asr
