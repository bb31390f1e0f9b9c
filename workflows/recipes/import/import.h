#pragma once

#include <string>
#include <vector>

namespace shardvox::asr {

/// The commented config for a recipe of FunASR, WeNet or OSUM that ran on that many GPUs. `words`
/// are those of read_recipe_command().
std::string import_recipe(const std::vector<std::string>& words, int gpus);

}  // namespace shardvox::asr
