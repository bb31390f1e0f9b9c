#pragma once

#include "engine/base/weights.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The mean of some models of one run, each in proportion to any share. An adapter's update is the
/// nearest to the mean of their updates that its rank allows, and every other tensor is the plain
/// mean. Nothing is computed until it is read, and one layer's factors are held at a time.
Weights average(const Specs& specs, const std::vector<Weights>& models,
                const std::vector<double>& shares = {});

/// A `trained` model, `share` of the way back to its `start`. What that lacks stays as trained.
Weights blend(const Specs& specs, const Weights& trained, Weights start, double share);

}  // namespace shardvox::lora
