#pragma once

#include "models/llm_asr/prompts/prompt.h"

namespace shardvox::asr {

/// An utterance that is part of a longer example.
struct Clip {
  data::Utterance utterance;
  int64_t offset = 0;  ///< in samples
};

/// An utterance in a batch.
struct Example {
  data::Utterance utterance;
  Turn turn;
  std::vector<float> samples;  ///< once they have been read
  /// Keys the example's dropout and masks. Without one, as in validation, there are none.
  std::optional<std::uint64_t> random_key;
  /// If set, the encoder gets only this many samples of silence after the audio, and not its
  /// window.
  std::optional<int64_t> padding;
  /// If there are any, the audio is these in silence, and `utterance` only gives the length.
  std::vector<Clip> clips;
  /// The audio is noise or silence, and `utterance` only gives the length.
  bool is_made_up = false;
};

}  // namespace shardvox::asr
