#pragma once

#include "engine/base/json.h"

namespace shardvox::formats {

/// Mistral's tekken.json, in the form of a tokenizer.json.
JsonObject from_tekken(const JsonObject& tekken);

}  // namespace shardvox::formats
