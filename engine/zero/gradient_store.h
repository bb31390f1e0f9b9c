#pragma once

#include <deque>

#include "engine/zero/context.h"

namespace shardvox::zero {

/// Buckets that may still be in their reduction while the next one fills.
inline constexpr std::size_t kBucketsInFlight = 2;

/// The fp32 gradients of the trainable blocks, and their reduction.
///
/// Below stage 2, or with one shard, a block's bucket is permanent, and is reduced in place once a
/// step. From stage 2 only the shard is permanent, and a pooled bucket is reduced into it whenever
/// it is full.
class GradientStore {
 public:
  explicit GradientStore(Context& context);

  /// Partition::gradient_range() of a block. After wait(), the optimizer's range of it is the sum
  /// over all ranks.
  const Stash& kept(std::size_t block) const { return slots_[block].kept; }

  // These follow the schedule, so all ranks call them alike.
  /// This rank's part of the step's squared norm will be added to `norm`, on the device.
  void begin_step(kernels::NormTotals* norm);
  /// Binds Parameter::gradient for a block's members.
  void open(std::size_t block);
  /// Unbinds a block's gradients, and reduces them if that is due. `last` says that nothing more
  /// will be added to this block in this step.
  void close(std::size_t block, bool last);
  /// Makes the compute stream wait for every reduction, and completes this rank's part of the norm.
  void wait();

 private:
  struct Slot {
    Stash kept;
    at::Tensor bucket;
    bool stale = true;  ///< `kept` still holds the step before
  };
  struct Reduction {
    at::Tensor bucket;
    at::Tensor sum;
    device::Event done;
  };

  /// Queues sum (+)= this rank's part of the sum of the ranks' buckets. With `measure` the result
  /// is final, and counts in the norm.
  void reduce_scatter(comm::Communicator& among, const at::Tensor& bucket, const at::Tensor& sum,
                      bool accumulate, bool measure);
  /// Queues a reduce-scatter through some levels. The partial sums overwrite parts of `bucket`.
  void reduce_scatter(LevelRange among, const at::Tensor& bucket, const at::Tensor& sum,
                      bool accumulate, bool measure);
  void sum_replicas(const at::Tensor& sum);
  void retire(std::size_t keep);

  Context& context_;
  std::vector<Slot> slots_;
  std::deque<Reduction> in_flight_;
  kernels::NormTotals* norm_ = nullptr;
  bool has_partial_norms_ = false;
  // Only the communication stream touches these, so one of each serves all reductions.
  at::Tensor packed_;
  at::Tensor received_;
  at::Tensor partial_norms_;  ///< between steps, wait() reads and clears it
};

}  // namespace shardvox::zero
