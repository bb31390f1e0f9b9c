#pragma once

#include "engine/base/json.h"

namespace shardvox::asr {

struct RecipeCommand {
  /// The YAML with every override and reference applied. A flag is a key with its dashes.
  JsonObject recipe;
  std::vector<std::string> own_settings;  ///< key=value, for keys of Shardvox
};

/// `words` are a YAML file, and what followed the trainer's name on its command line: Hydra's
/// ++key=value, or WeNet's flags. As in FunASR, `++model=NAME` brings that model's own config.yaml.
RecipeCommand read_recipe_command(const std::vector<std::string>& words);

}  // namespace shardvox::asr
