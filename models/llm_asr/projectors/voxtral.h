#pragma once

#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

/// Joins each `stack` of the encoder's outputs, padding included, and maps them through linear,
/// GELU, linear with no biases. `stack` must divide them.
std::unique_ptr<Projector> make_voxtral_projector(const Encoder& encoder, int64_t stack,
                                                  int64_t outputs);

}  // namespace shardvox::asr
