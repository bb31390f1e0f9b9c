#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// Qwen3-ASR's encoder: log-mel features in chunks of a second, three strided convolutions over
/// each, and layers that attend within a few chunks. `config` is its audio_config.
std::unique_ptr<Encoder> make_qwen3_encoder(const JsonObject& config, const JsonObject& front_end);

}  // namespace shardvox::asr
