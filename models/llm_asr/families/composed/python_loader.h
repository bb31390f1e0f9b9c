#pragma once

#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

/// For a composed model's export: load.py, which puts it together in transformers as
/// speech_llm.json says, and the projector's weights.
void write_python_loader(const SpeechLlm& llm, const WrittenBases& written);

}  // namespace shardvox::asr
