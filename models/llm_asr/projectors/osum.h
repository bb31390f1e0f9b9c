#pragma once

#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/projectors/stacking.h"

namespace shardvox::asr {

inline constexpr int64_t kOsumLayers = 4;
inline constexpr int64_t kOsumHeads = 4;

struct OsumConfig {
  LayerShape shape;  ///< as wide as the encoder
  int64_t outputs;
  bool keeps_padding;
};

/// OSUM's adapter: causal convolutions that leave a row for each four states, transformer blocks, a
/// linear layer, and a learnt row before and after each utterance.
std::unique_ptr<Projector> make_osum_projector(const Encoder& encoder, const OsumConfig& config);

}  // namespace shardvox::asr
