#pragma once

#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

/// For a composed model with the `voxtral` projector, and these configs of its two bases. It writes
/// a folder for transformers' VoxtralForConditionalGeneration.
ExportFormat transformers_voxtral(const JsonObject& whisper_config, const JsonObject& llm_config,
                                  int64_t stack);

}  // namespace shardvox::asr
