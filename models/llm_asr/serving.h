// The settings with which a model was validated. They are stored with it, and `eval`, `transcribe`,
// its exports and their cards all take them from there.
#pragma once

#include <array>

#include "engine/base/json.h"

namespace shardvox::asr {

inline constexpr const char* kLanguageKey = "data.language";
inline constexpr const char* kPrecisionKey = "train.precision";

/// The keys of Architecture that say what a model is asked for.
inline constexpr std::array kRequestKeys{kLanguageKey, "model.task", "model.no_speech"};

/// The keys of DecodeConfig that are stored with a model.
inline constexpr std::array kServingKeys{
    "decode.max_tokens_per_second", "decode.max_repeats", "decode.beams",
    "decode.length_penalty",        "score.normalize",    "score.spellings"};

/// Those of kServingKeys that `settings` has.
inline Json serving_keys_in(const Json& settings) {
  Json serving = Json::object();
  for (const char* key : kServingKeys) {
    if (settings.contains(key)) serving[key] = settings.at(key);
  }
  return serving;
}

}  // namespace shardvox::asr
