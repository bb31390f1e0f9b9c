#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// Whisper's encoder. `front_end` is its preprocessor_config.json, which must ask for Whisper's own
/// features. With `padded`, every utterance fills the whole window, as when Whisper was trained.
std::unique_ptr<Encoder> make_whisper_encoder(const JsonObject& config, const JsonObject& front_end,
                                              bool padded);

/// The config's keys that ask for dropout or masks in training, which the encoder does not apply.
std::vector<std::string> whisper_regularisers(const JsonObject& config);

}  // namespace shardvox::asr
