// The model files of whisper.cpp and llama.cpp. Each tensor is written in its Weight::type, which
// must be fp32 or fp16.
#pragma once

#include "engine/base/json.h"
#include "engine/base/weights.h"

namespace shardvox::formats {

/// GGUF, version 3. A value of `metadata` is a string, a boolean, a 32-bit number, or a list of
/// strings or of integers.
void write_gguf(const fs::path& path, const Json& metadata, const Weights& tensors);

struct WhisperCppModel {
  /// In the file's order.
  struct Sizes {
    int64_t vocabulary;
    int64_t audio_context;
    int64_t audio_width;
    int64_t audio_heads;
    int64_t audio_layers;
    int64_t text_context;
    int64_t text_width;
    int64_t text_heads;
    int64_t text_layers;
    int64_t mel_bins;
  };

  Sizes sizes;
  Weight mel_filters;               ///< [bins, frequencies]
  std::vector<std::string> tokens;  ///< the bytes of each token of text
  Weights tensors;                  ///< with the matrices in fp16
};

void write_whisper_cpp(const fs::path& path, const WhisperCppModel& model);

}  // namespace shardvox::formats
