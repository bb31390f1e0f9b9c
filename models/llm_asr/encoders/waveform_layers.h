// The transformer layers of wav2vec 2.0, HuBERT and WavLM.
#pragma once

#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {

struct WaveformLayers {
  explicit WaveformLayers(const JsonObject& config);

  LayerShape shape;
  double eps;
  bool norm_first;  ///< each norm comes before its block, and not after the residual sum
  /// The buckets of WavLM's relative position bias; 0 for none.
  int64_t buckets = 0;
  int64_t farthest = 0;  ///< the distance from which all share a bucket
};

/// The units "encoder.encoder.layers.N", with the norm that comes before or after them all.
void add_waveform_layers(nn::Model& model, const WaveformLayers& config);

}  // namespace shardvox::asr
