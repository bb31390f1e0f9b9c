#pragma once

#include "models/llm_asr/encoders/encoder.h"
#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

struct SanmConfig {
  int64_t bins;
  int64_t stacked;  ///< frames in a state
  int64_t stride;   ///< frames from one state to the next
  LayerShape shape;
  int64_t first_stack;  ///< layers before the norm in the middle
  int64_t fsmn_kernel;
  double eps;
  double gain = 1;  ///< on the samples
};

/// SenseVoice's encoder: stacked filterbank frames, and layers whose attention has a depthwise
/// convolution beside it (SANM).
std::unique_ptr<Encoder> make_sanm_encoder(const SanmConfig& config);

}  // namespace shardvox::asr
