#pragma once

#include "engine/base/error.h"
#include "engine/nn/attention.h"
#include "engine/nn/cached_attention.h"
#include "engine/nn/vocabulary.h"

namespace shardvox::asr {

/// The encoder's input. Rows of all utterances lie end to end, here and in TextInput.
struct AudioInput {
  at::Tensor features;           ///< [frames, bins]
  std::vector<int64_t> frames;   ///< of each utterance, padding included
  std::vector<int64_t> samples;  ///< of each utterance's own audio
  std::vector<int64_t> states;   ///< the encoder's rows for each
  nn::Packing packing;           ///< the spans of states that attend to each other
  at::Tensor row_keys;           ///< for dropout; undefined without it
  nn::Packing block_packing;     ///< the spans in a projector's transformer blocks, if it has any
  at::Tensor block_row_keys;     ///< for dropout in a projector's transformer blocks
};

/// In decoding, a pass over prompts fills caches, and each later pass adds a row to every sequence.
/// The audio's caches are for cross-attention.
struct Caches {
  std::vector<nn::KvCache*> fill_text;  ///< one for each sequence
  std::vector<nn::KvCache*> fill_audio;
  std::optional<nn::CachedSequences> read_text;
  std::optional<nn::CachedSequences> read_audio;
};

/// The decoder's input.
struct TextInput {
  nn::Packing packing;
  at::Tensor cos;        ///< for RoPE
  at::Tensor sin;        ///< for RoPE
  at::Tensor positions;  ///< for learned positions
  nn::Tokens tokens;
  at::Tensor audio_rows;
  at::Tensor scored_rows;  ///< the rows whose next token is wanted; undefined for all
  at::Tensor targets;      ///< the scored rows' next tokens; undefined in decoding
  at::Tensor row_keys;
  Caches caches;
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
