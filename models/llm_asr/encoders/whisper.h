#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// How an utterance is put into the encoder's windows of 30 s.
struct WhisperFraming {
  /// An utterance is padded to whole windows, at least this many; with 0 not at all.
  int64_t least_windows = 0;
  int64_t most_windows = 1;
  int64_t pooling = 1;  ///< this many states become their mean before the last norm
  /// Without whole windows: the stem still sees silence after the audio, as if attention had masked
  /// a window's padding.
  bool masks_padding = false;
};

/// Whisper's encoder. `front_end` is its preprocessor_config.json, which must ask for Whisper's own
/// features.
std::unique_ptr<Encoder> make_whisper_encoder(const JsonObject& config, const JsonObject& front_end,
                                              const WhisperFraming& framing);

/// The config's keys that ask for dropout or masks in training, which the encoder does not apply.
std::vector<std::string> whisper_regularisers(const JsonObject& config);

}  // namespace shardvox::asr
