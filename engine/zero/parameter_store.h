#pragma once

#include "engine/zero/context.h"

namespace shardvox::zero {

/// The parameters: each block whole or, at stage 3, a part of it, as its residency says.
///
/// Every Parameter::value is a view of its block's one Storage. Gathering or decoding a block swaps
/// pooled memory under that Storage, so views that autograd saved are valid again.
class ParameterStore {
 public:
  /// Allocates zeros, and binds every Parameter::value.
  explicit ParameterStore(Context& context);

  /// Partition::parameter_range() of a block.
  const Stash& kept(std::size_t block) const { return slots_[block].kept; }

  // These follow the schedule, so all ranks call them alike.
  void fetch(std::size_t block);
  void acquire(std::size_t block);
  void release(std::size_t block);
  /// A fetch that is complete when the streams are. Until undo_fetch(), the schedule's own fetches
  /// of the block move nothing.
  void keep_gathered(std::size_t block);
  void undo_fetch(std::size_t block);
  /// After a block's update: starts sending each rank's new shard to those that keep more of it.
  void publish(std::size_t block);

 private:
  struct Slot {
    Stash kept;
    at::Storage storage;
    at::Tensor gathered;
    at::Tensor decoded;
    int fetches = 0;
    int acquires = 0;
    std::optional<device::Event> loading;  ///< the shard is on its way, and not yet being gathered
    device::Event ready;
  };

  bool is_transient(std::size_t block) const;
  /// The levels that a fetch gathers through.
  LevelRange fetched_levels(std::size_t block) const { return {0, context_.blocks[block].depth}; }
  void gather_loaded(std::size_t block);
  void bind(const Slot& slot, void* memory);

  Context& context_;
  std::vector<Slot> slots_;
};

}  // namespace shardvox::zero
