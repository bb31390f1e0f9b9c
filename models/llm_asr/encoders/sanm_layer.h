#pragma once

#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

/// A transformer layer as FunASR and WeNet have them.
struct SanmLayerConfig {
  LayerShape shape;
  int64_t inputs;  ///< the first layer of an encoder changes the width
  /// The taps of the depthwise convolution beside attention. With 0 there is none, and the layer is
  /// one of a projector's blocks.
  int64_t fsmn_kernel;
  double eps;
  bool final_norm = false;
};

void add_sanm_layer(nn::Model& model, const std::string& unit_name, const SanmLayerConfig& config);

}  // namespace shardvox::asr
