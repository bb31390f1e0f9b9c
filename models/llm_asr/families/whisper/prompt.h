// Whisper's sequence: [<|startofprev|> earlier text] <|startoftranscript|> <|language|> <|task|>
// [<|notimestamps|>] text <|endoftext|>. An English-only model has no language or task.
#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// `generation` is the model's generation_config.json, or its config.json if it has none.
Family::PromptMaker whisper_prompt(const JsonObject& generation, const Decoder& decoder);

}  // namespace shardvox::asr
