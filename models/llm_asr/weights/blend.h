#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// Moves the starting weights `share` of the way back to the base's: it interpolates the weights
/// that were trained, and scales the adapters. Throws InputError if there is neither.
void blend_with_base(SpeechLlm& llm, double share);

}  // namespace shardvox::asr
