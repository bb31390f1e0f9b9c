#pragma once

#include "engine/base/error.h"
#include "engine/nn/attention.h"
#include "engine/nn/vocabulary.h"

namespace shardvox::asr {

class KvCache;

/// The encoder's input. Rows of all utterances lie end to end, here and in TextInput.
struct AudioInput {
  at::Tensor features;           ///< [frames, bins]
  std::vector<int64_t> frames;   ///< of each utterance, padding included
  std::vector<int64_t> samples;  ///< of each utterance's own audio
  std::vector<int64_t> states;   ///< the encoder's rows for each
  nn::Packing packing;           ///< the spans of those that attend to each other
  at::Tensor row_keys;           ///< for dropout; undefined without it
};

/// The decoder's input.
struct TextInput {
  nn::Packing packing;
  at::Tensor cos;  ///< these two for RoPE
  at::Tensor sin;
  at::Tensor positions;  ///< for learned positions
  nn::Tokens tokens;
  at::Tensor audio_rows;
  at::Tensor scored_rows;  ///< the rows whose next token is wanted; undefined for all
  at::Tensor targets;      ///< those tokens, in training
  at::Tensor row_keys;
  KvCache* cache = nullptr;  ///< in decoding
};

struct SpeechBatch final : nn::Batch {
  std::vector<std::string> keys;
  AudioInput audio;
  TextInput text;

  std::string describe() const override { return "the utterances " + list_some(keys, 64); }
};

inline const SpeechBatch& speech(const nn::Batch& batch) {
  return dynamic_cast<const SpeechBatch&>(batch);
}

}  // namespace shardvox::asr
