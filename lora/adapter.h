#pragma once

#include "engine/nn/model.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The full names of the layers that can take an adapter.
std::vector<std::string> adaptable(const nn::Model& model);

/// Adds (alpha / rank) B A dropout(x) to each layer named. A starts random and B at zero.
void inject(nn::Model& model, const Specs& specs);

}  // namespace shardvox::lora
