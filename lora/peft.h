// Adapter folders in PEFT's format.
#pragma once

#include "engine/base/weights.h"
#include "lora/config.h"

namespace shardvox::lora {

/// Turns a tensor's name in one model into its name in another.
using Rename = std::function<std::string(const std::string&)>;

struct PeftAdapter {
  Specs specs;
  Weights weights;  ///< the factors and whatever else was trained, by their names in our model
  bool ties_tables = false;  ///< PEFT's `ensure_weight_tying`
};

/// The file's names may be relative to a scope, or those that `from_base` knows. Throws InputError
/// for any feature that would change the result and that is not implemented.
PeftAdapter read_peft(const fs::path& folder, const Targets& targets, const Rename& from_base);
/// Reads a PEFT adapter whose tensors the caller has read from `path`, a file in its folder.
PeftAdapter read_peft(const fs::path& path, const Weights& stored, const Targets& targets,
                      const Rename& from_base);

/// `base` names the model that it fits, and `to_base` gives the names there. A module that is not
/// adapted must be in `adapter` whole, unless only its bias trained.
void write_peft(const fs::path& folder, PeftAdapter adapter, const std::string& base,
                const Rename& to_base);

}  // namespace shardvox::lora
