#pragma once

#include "engine/base/settings.h"

namespace shardvox::asr {

/// Makes `settings` answer another trainer's key with ours, and any other unknown key with where
/// the keys are listed. Call it on each Settings that reads a user's keys.
void add_key_hints(Settings& settings);

}  // namespace shardvox::asr
