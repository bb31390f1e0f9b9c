#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/decoders/decoder.h"

namespace shardvox::asr {

/// Llama, Qwen2 or Qwen3, from its config.json. The audio tokens take rows of its input.
std::unique_ptr<Decoder> make_llama_decoder(const JsonObject& config);

}  // namespace shardvox::asr
