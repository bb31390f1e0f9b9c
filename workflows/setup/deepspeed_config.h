#pragma once

#include "engine/base/settings.h"

namespace shardvox::asr {

JsonObject read_deepspeed_config(const fs::path& path);

/// Turns a DeepSpeed JSON file into settings, and logs what each key became. The command line wins
/// over it. Throws InputError for a key that we lack, and for one that the TOML contradicts.
void apply_deepspeed_config(const JsonObject& config, Settings& settings);

}  // namespace shardvox::asr
