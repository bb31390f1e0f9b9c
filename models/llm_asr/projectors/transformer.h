#pragma once

#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/projectors/stacking.h"

namespace shardvox::asr {

// The constants of FunASR's Transformer adaptor.
inline constexpr double kFunAsrAdaptorEps = 1e-12;
inline constexpr int64_t kDefaultAdaptorLayers = 2;
inline constexpr int64_t kDefaultAdaptorHeads = 8;
inline constexpr int64_t kAdaptorWidthOverHidden = 4;

struct TransformerProjectorConfig {
  int64_t hidden;  ///< between the first two linear layers
  LayerShape shape;
  double eps;
  bool low_frame_rate = false;  ///< the decoder gets only the first eighth of an utterance's rows
  Stacking stacking;
};

/// FunASR's Transformer adaptor: stacking, linear, ReLU, linear, and then some transformer layers.
std::unique_ptr<Projector> make_transformer_projector(const Encoder& encoder,
                                                      const TransformerProjectorConfig& config);

}  // namespace shardvox::asr
