#pragma once

#include "models/llm_asr/projectors/stacking.h"

namespace shardvox::asr {

/// Stacks the encoder's outputs, and maps them through linear, GELU, linear with no biases.
std::unique_ptr<Projector> make_voxtral_projector(const Encoder& encoder, const Stacking& stacking,
                                                  int64_t outputs);

}  // namespace shardvox::asr
