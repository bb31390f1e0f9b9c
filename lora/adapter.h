#pragma once

#include "engine/nn/model.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The full names of the layers that can take an adapter.
std::vector<std::string> adaptable(const nn::Model& model);

/// Adds scale B A dropout(x) to each layer named. A starts random and B at zero.
void inject(nn::Model& model, const Specs& specs);

/// Whether the parameter `name` is a bias that trains with the adapters.
bool trains_bias(const Specs& specs, const std::string& name);

}  // namespace shardvox::lora
