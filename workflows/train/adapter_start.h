#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/speech_llm.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// Runs PiSSA or LoRA-GA, if some adapter waits for either. Only LoRA-GA calls `batches`. All ranks
/// must call.
void start_adapters(SpeechLlm& llm, const RunConfig& config, const zero::Config& zero,
                    comm::Runtime& runtime,
                    const std::function<std::vector<train::Step>()>& batches);

}  // namespace shardvox::asr
