// What a rank will hold and send, worked out without allocating any of it.
#pragma once

#include "engine/base/json.h"
#include "engine/zero/partition.h"

namespace shardvox::zero {

struct StateBytes {
  int64_t parameters = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;

  int64_t total() const { return parameters + gradients + optimizer; }
};

/// A rank's memory and traffic in bytes, without the activations.
struct Footprint {
  Footprint(const nn::Model& model, const Partition& partition, int64_t rounds = 1);

  /// The bytes sent in a step of this many rounds of micro-batches.
  int64_t sent(int64_t rounds) const {
    return per_step.bytes() + (unit_major ? 1 : rounds) * per_round.bytes();
  }
  /// The part of sent() that leaves the rank's host.
  int64_t sent_between_hosts(int64_t rounds) const {
    return per_step.between_hosts + (unit_major ? 1 : rounds) * per_round.between_hosts;
  }
  /// A sentence on what holds a device's memory.
  std::string describe() const;
  /// `state_bytes` and `offloaded_bytes`, as a summary and a plan have them.
  Json to_json() const;

  StateBytes device;
  StateBytes host;  ///< offloaded from a GPU
  StateBytes disk;
  int64_t buffers = 0;  ///< on the device, for gathering, decoding and reducing
  int64_t pooled = 0;   ///< the part of `buffers` that an Inference frees at its start
  /// What an Inference takes instead of `pooled`, if it gathers for each pass and if it gathers
  /// once.
  int64_t inference_buffers = 0;
  int64_t gathered_inference_buffers = 0;
  bool unit_major;
  Traffic per_round;  ///< sent in each walk of the schedule
  Traffic per_step;   ///< sent once, with the update
};

/// An allowance for what CUDA's context and NCCL's buffers take on a GPU; 0 on a CPU.
int64_t gpu_library_bytes(const Partition& partition);

}  // namespace shardvox::zero
