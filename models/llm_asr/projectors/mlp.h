#pragma once

#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

/// Maps each encoder state to a token through linear, GELU, linear.
std::unique_ptr<Projector> make_mlp_projector(const Encoder& encoder, int64_t hidden,
                                              int64_t outputs);

}  // namespace shardvox::asr
