#pragma once

#include "engine/zero/optimizer_store.h"

namespace shardvox::zero {

/// A copy in host memory, pinned for a GPU, of the state that this rank saves. A checkpoint that is
/// written from it holds up the next update only for the copy.
class Snapshot {
 public:
  /// Partition::unique() of a trainable block.
  struct Arrays {
    Stash weight;
    Stash mean;
    Stash variance;
  };

  /// The parts of the live state that a snapshot copies, by block.
  static std::map<std::size_t, Arrays> live_arrays(const Partition& partition,
                                                   const OptimizerStore& optimizer);

  Snapshot(Context& context, const OptimizerStore& optimizer)
      : context_(context), live_(live_arrays(context, optimizer)) {}

  int64_t bytes() const;
  /// Takes the memory and keeps it. Returns false, with none taken, if it cannot be had.
  bool allocate();
  void release() { copies_.clear(); }

  /// Starts copying. The last update must have finished, and nothing may still read the last copy.
  void take();
  /// Neither an update nor a reader of copies() may start before this.
  const device::Event& copied() const { return copied_; }
  const std::map<std::size_t, Arrays>& copies() const { return copies_; }

 private:
  Context& context_;
  std::map<std::size_t, Arrays> live_;
  std::map<std::size_t, Arrays> copies_;
  device::Event copied_;
};

}  // namespace shardvox::zero
