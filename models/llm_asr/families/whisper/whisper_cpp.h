#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// For a Whisper with this config.json. It writes ggml-model.bin.
Family::ServingTarget whisper_cpp(const JsonObject& config);

}  // namespace shardvox::asr
