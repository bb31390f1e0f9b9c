#pragma once

#include "engine/zero/partition.h"

namespace shardvox::zero {

/// The most bytes that activations and their gradients hold at once, while these micro-batches go
/// through a training round together. It is measured by running the units in an nn::Rehearsal, so
/// the batches must be on the meta device, and no engine may be running the model meanwhile.
int64_t measure_activation_peak(const nn::Model& model, const Partition& partition,
                                const std::vector<std::unique_ptr<nn::Batch>>& batches);

/// Likewise for whatever `run` does with the model's units, with no gradients.
int64_t measure_inference_peak(const Partition& partition, const std::function<void()>& run);

}  // namespace shardvox::zero
