#pragma once

#include <deque>

#include "engine/zero/context.h"

namespace shardvox::zero {

/// The fp32 gradients of the trainable blocks, and their reduction.
///
/// Below stage 2 a block's bucket is permanent, and is reduced in place once a step. From stage 2
/// only the shard is permanent, and a pooled bucket is reduced into it whenever it is full.
class GradientStore {
 public:
  explicit GradientStore(Context& context);

  /// The sum over ranks for a range within Context::owned(), once wait() has returned.
  at::Tensor reduced(std::size_t block, Range range) const;

  // These follow the schedule, so all ranks call them alike.
  void begin_step();
  /// Binds Parameter::gradient for a block's members.
  void open(std::size_t block);
  /// Unbinds them. `last` says that nothing more will be added to this block in this step.
  void close(std::size_t block, bool last);
  /// Makes the compute stream wait for every reduction.
  void wait() { retire(0); }

  int64_t bytes() const;

 private:
  struct Slot {
    at::Tensor kept;
    at::Tensor bucket;
    bool stale = true;  ///< `kept` still holds the step before
  };
  struct Reduction {
    at::Tensor bucket;
    device::Event done;
  };

  /// Queues sum (+)= this rank's shard of the sum of all ranks' buckets.
  void reduce_scatter(const at::Tensor& bucket, const at::Tensor& sum, bool accumulate);
  void retire(std::size_t keep);

  Context& context_;
  bool by_library_;
  at::ScalarType wire_;
  std::vector<Slot> slots_;
  std::deque<Reduction> in_flight_;
  // Only the communication stream touches these, so one of each serves all reductions.
  at::Tensor packed_;
  at::Tensor received_;
};

}  // namespace shardvox::zero
