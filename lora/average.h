#pragma once

#include "engine/base/weights.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The mean of some checkpoints of one run, given the weights of each. An adapter's update is the
/// nearest to the mean of their updates that its rank allows, and every other tensor is the plain
/// mean. Nothing is computed until it is read, and one layer's factors are held at a time.
Weights average(const Specs& specs, const std::vector<Weights>& checkpoints);

}  // namespace shardvox::lora
