#pragma once

#include "engine/comm/runtime.h"
#include "engine/device/pool.h"
#include "engine/device/timeline.h"
#include "engine/zero/partition.h"
#include "kernels/squared_norm.h"

namespace shardvox::zero {

/// What the parts of one engine share. They touch memory only in tasks on these streams.
struct Context : Partition {
  using Site = device::Stream::Site;

  /// All ranks must call.
  Context(const nn::Model& model, const Config& settings, comm::Runtime& owner);

  /// Allocates `count` zeros on the device, or where `offload` says.
  Stash allocate(Format format, int64_t count, Offload offload);

  void on_compute(std::function<void()> task);
  void compute_after(const device::Event& event, Site site = Site::current());

  /// Queues a read on `io`.
  void load(const Stash& from, const at::Tensor& to);
  /// Queues a write on `io`.
  void store(const at::Tensor& from, const Stash& to);

  /// Gathers `own` into `all`, and counts the bytes.
  void all_gather(comm::Communicator& among, const at::Tensor& own, const at::Tensor& all);
  /// Gathers through some levels, from the last to the first. `own` may lie in `all`.
  void all_gather(LevelRange among, const at::Tensor& own, const at::Tensor& all);
  /// This rank's part of a flat tensor that those levels divide.
  at::Tensor own_part(LevelRange among, const at::Tensor& all) const;
  comm::Communicator& communicator_of(int level) { return *communicators_[level]; }

  comm::Runtime& runtime;
  device::Device& device;
  comm::Communicator& world;
  device::Stream& compute;
  device::Stream& comm_stream;  ///< of all the communicators
  device::Stream& io;
  std::unique_ptr<comm::Communicator> own_group;
  std::unique_ptr<comm::Communicator> across;  ///< this shard's replicas; null without any
  comm::Communicator& group;
  device::Pool pool;
  device::Timeline timeline;  ///< of the compute stream
  std::optional<ScratchFile> scratch;
  int64_t bytes_sent = 0;

 private:
  void transfer(const char* name, std::function<void()> task);
  comm::Communicator& split_for(const Level& level);

  std::vector<std::unique_ptr<comm::Communicator>> parts_;
  std::vector<comm::Communicator*> communicators_;  ///< for each level
};

}  // namespace shardvox::zero
