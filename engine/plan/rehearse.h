// These run a model's units in an nn::Rehearsal. So batches must be on the meta device, and no
// engine may be running the model meanwhile.
#pragma once

#include "engine/nn/rehearsal.h"
#include "engine/zero/partition.h"

namespace shardvox::zero {

struct RehearsedRound {
  /// The most that activations and their gradients held at once.
  int64_t peak_bytes = 0;
  /// The work of each unit's pass, in the schedule's order.
  std::vector<nn::Work> visits;
};

/// Takes some micro-batches through the units together: forward and, if `train`, backward.
RehearsedRound rehearse_round(const nn::Model& model, const Partition& partition,
                              const std::vector<std::unique_ptr<nn::Batch>>& batches, bool train);

/// The peak of whatever `run` does with the model's units, with no gradients.
int64_t measure_inference_peak(const Partition& partition, const std::function<void()>& run);

}  // namespace shardvox::zero
