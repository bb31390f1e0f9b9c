#pragma once

#include "models/llm_asr/encoders/encoder.h"
#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

struct SanmConfig {
  int64_t bins;
  int64_t stacked;  ///< frames in a state
  int64_t stride;   ///< frames from one state to the next
  LayerShape encoder;
  int64_t first_stack;  ///< layers before the norm in the middle
  int64_t kernel;
  double eps;
  int64_t projector_hidden;
  LayerShape adaptor;
  double adaptor_eps;
  double gain = 1;              ///< on the samples
  bool low_frame_rate = false;  ///< the decoder gets only the first eighth of the adaptor's rows
};

/// Fun-ASR-Nano's: stacked filterbank frames, layers whose attention has a depthwise convolution
/// beside it (SANM), an MLP, and an adaptor of plain layers.
std::unique_ptr<AudioTower> add_sanm_tower(nn::Model& model, const SanmConfig& config);

}  // namespace shardvox::asr
