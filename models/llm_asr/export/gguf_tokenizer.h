#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// The "tokenizer.ggml" keys of a GGUF file. Throws InputError unless it is a byte-level BPE.
Json gguf_tokenizer(const SpeechLlm& llm);

}  // namespace shardvox::asr
