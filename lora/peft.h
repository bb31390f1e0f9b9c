// Adapter folders in PEFT's format. There, a layer's name is relative to its scope.
#pragma once

#include "engine/base/weights.h"
#include "lora/config.h"

namespace shardvox::lora {

struct PeftAdapter {
  std::string scope;
  Spec spec;
  Weights weights;  ///< by their names in the model
};

/// The scope is the one whose layers the file names. Throws InputError for any feature that would
/// change the result and that is not implemented.
PeftAdapter read_peft(const fs::path& folder, const Targets& targets);

/// Takes the adapter's tensors from `weights`. `base` names the model that it fits.
void write_peft(const fs::path& folder, const std::string& scope, const Spec& spec,
                const std::string& base, Weights& weights, const std::function<void()>& tick);

}  // namespace shardvox::lora
