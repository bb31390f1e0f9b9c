#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// Whisper's encoder. `front_end` is its preprocessor_config.json, which must ask for Whisper's own
/// features. With `padded`, every utterance fills the whole window, as when Whisper was trained.
std::unique_ptr<Encoder> make_whisper_encoder(const JsonObject& config, const JsonObject& front_end,
                                              bool padded);

/// The same as llama.cpp runs it for Voxtral. A window of silence follows the utterance's own, and
/// each two states become their mean before the last norm.
std::unique_ptr<Encoder> make_voxtral_encoder(const JsonObject& config,
                                              const JsonObject& front_end);

/// The config's keys that ask for dropout or masks in training, which the encoder does not apply.
std::vector<std::string> whisper_regularisers(const JsonObject& config);

}  // namespace shardvox::asr
