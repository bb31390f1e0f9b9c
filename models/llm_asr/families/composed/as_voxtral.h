#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// For a composed model with the `voxtral` projector, and these configs of its two bases. It writes
/// a folder for transformers' VoxtralForConditionalGeneration.
Family::ServingTarget transformers_voxtral(const JsonObject& whisper_config,
                                           const JsonObject& llm_config);

}  // namespace shardvox::asr
