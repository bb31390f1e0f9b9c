#pragma once

#include "models/llm_asr/decoding/long_form.h"

namespace shardvox::asr {

/// Decodes long audio a window at a time, each from where the last one's timestamps ended.
std::unique_ptr<LongForm> make_long_form_by_timestamps();

}  // namespace shardvox::asr
