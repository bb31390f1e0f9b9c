#pragma once

#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

inline constexpr FormatName kWhisperCppFormat{"whisper-cpp", "whisper.cpp"};

/// ggml-model.bin, for a Whisper with this config.json.
ExportFormat whisper_cpp(const JsonObject& config);

}  // namespace shardvox::asr
