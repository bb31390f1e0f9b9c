#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/decoders/decoder.h"

namespace shardvox::asr {

/// Whisper's own decoder. It attends to the encoder's states, of which each utterance must have one
/// window.
std::unique_ptr<Decoder> make_whisper_decoder(const JsonObject& config);

}  // namespace shardvox::asr
