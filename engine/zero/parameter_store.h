#pragma once

#include "engine/zero/context.h"

namespace shardvox::zero {

/// The parameters in the compute type: whole blocks, or at stage 3 this rank's shard of each.
///
/// Every Parameter::value is a view of its block's one Storage. Stage 3 swaps the memory under
/// that Storage, so views that autograd saved are valid again once the block is gathered.
class ParameterStore {
 public:
  /// Allocates zeroed memory and binds every Parameter::value.
  explicit ParameterStore(Context& context);

  /// The range of a block that stays in memory, and its values.
  Range resident_range(std::size_t block) const;
  const at::Tensor& resident(std::size_t block) const { return slots_[block].resident; }

  // These follow the schedule, so all ranks call them alike.
  void fetch(std::size_t block);
  void acquire(std::size_t block);
  void release(std::size_t block);
  /// After an update: starts sending each rank's new shard to the ranks that keep whole blocks.
  void publish();

  int64_t bytes() const;

 private:
  struct Slot {
    at::Tensor resident;
    at::Storage storage;
    at::Tensor gathered;
    int fetches = 0;
    device::Event ready;
  };

  Context& context_;
  std::vector<Slot> slots_;
};

}  // namespace shardvox::zero
