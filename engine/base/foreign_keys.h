#pragma once

#include <string_view>

namespace shardvox {

/// Our key for what transformers, PEFT, DeepSpeed, FunASR or WeNet call `name`. Empty for none.
std::string_view own_key_for(std::string_view name);

}  // namespace shardvox
