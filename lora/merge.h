// Adapters as plain factors and as weights. Nothing is computed until it is read.
#pragma once

#include "engine/base/weights.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// Makes each adapter that subtracts its start one of twice the rank that does not.
void fold(Specs& specs, Weights& weights);

/// The layers of `trained` to which `wanted` gives another scale.
std::vector<std::string> layers_with_other_scale(const Specs& trained, const Specs& wanted);

/// Makes factors that were trained under `trained` give the same updates under `wanted`.
void keep_updates(const Specs& trained, const Specs& wanted, Weights& weights);

/// Adds each adapter to its layer's weight, in fp32, and removes it from `weights`.
void merge(Specs specs, Weights& weights);

}  // namespace shardvox::lora
