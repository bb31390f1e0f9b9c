#include "engine/zero/snapshot.h"

#include "engine/base/heartbeat.h"

namespace shardvox::zero {

std::map<std::size_t, Snapshot::Arrays> Snapshot::live_arrays(const Partition& partition,
                                                              const OptimizerStore& optimizer) {
  std::map<std::size_t, Arrays> live;
  for (const auto& [block, all] : optimizer.arrays()) {
    const Range own = partition.unique(block).within(partition.optimizer_range(block));
    live[block] = {all.weight.part(own), all.mean.part(own), all.variance.part(own)};
  }
  return live;
}

int64_t Snapshot::bytes() const {
  int64_t total = 0;
  for (const auto& [block, live] : live_)
    total += live.weight.bytes() + live.mean.bytes() + live.variance.bytes();
  return total;
}

bool Snapshot::allocate() {
  const auto room_for = [this](const Stash& live) {
    heartbeat();
    return Stash(live.format(), live.count(), context_.device.host_bytes(live.bytes()));
  };
  try {
    for (const auto& [block, live] : live_)
      copies_[block] = {room_for(live.weight), room_for(live.mean), room_for(live.variance)};
  } catch (const std::bad_alloc&) {
    release();
    return false;
  }
  return true;
}

void Snapshot::take() {
  for (const auto& [block, live] : live_) {
    const Arrays& copy = copies_.at(block);
    context_.load(live.weight, copy.weight.memory());
    context_.load(live.mean, copy.mean.memory());
    context_.load(live.variance, copy.variance.memory());
  }
  copied_ = context_.io.record();
}

}  // namespace shardvox::zero
