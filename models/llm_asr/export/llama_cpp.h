#pragma once

#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

inline constexpr FormatName kGgufFormat{"gguf", "llama.cpp"};

/// What llama.cpp must be told of a model.
struct LlamaCppModel {
  std::string projector_type;  ///< llama.cpp's name for the encoder and the projector together
  JsonObject audio_config;     ///< with Whisper's keys
  JsonObject text_config;
  /// The text that llama.cpp itself puts around the audio.
  std::string before_audio;
  std::string after_audio;
  std::optional<int64_t> stack;
  /// The encoder's table of positions, if that is not among its parameters.
  std::optional<Weight> positions;
};

/// The decoder as model.gguf, and the rest as mmproj.gguf.
ExportFormat llama_cpp(const LlamaCppModel& model);

}  // namespace shardvox::asr
