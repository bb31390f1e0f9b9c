#pragma once

#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

/// A transformer layer as FunASR has them. It works on the encoder's states, an utterance at a
/// time.
struct SanmLayerConfig {
  LayerShape shape;
  int64_t inputs;       ///< the first layer of an encoder changes the width
  int64_t fsmn_kernel;  ///< of the depthwise convolution beside attention; 0 for none
  double eps;
  bool final_norm = false;
};

void add_sanm_layer(nn::Model& model, const std::string& unit_name, const SanmLayerConfig& config);

}  // namespace shardvox::asr
