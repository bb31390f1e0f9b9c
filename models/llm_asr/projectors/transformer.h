#pragma once

#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

struct TransformerProjectorConfig {
  int64_t hidden;  ///< between the first two linear layers
  LayerShape shape;
  double eps;
  bool low_frame_rate = false;  ///< the decoder gets only the first eighth of an utterance's rows
};

/// FunASR's Transformer adaptor: linear, ReLU, linear, and then some transformer layers.
std::unique_ptr<Projector> make_transformer_projector(const Encoder& encoder,
                                                      const TransformerProjectorConfig& config);

}  // namespace shardvox::asr
