#include "engine/train/saver.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/device/memory_limits.h"
#include "engine/train/progress.h"

namespace shardvox::train {

Saver::Saver(checkpoint::Store& store, zero::Engine& engine, comm::Runtime& runtime,
             const Config& config)
    : store_(store), state_(engine.state()), job_(runtime.job) {
  // Whoever keeps the state on a disk has no host memory to spare for it.
  const bool by_default =
      runtime.device->torch().is_cuda() && config.zero.offload_optimizer != zero::Offload::disk;
  snapshot_memory_ =
      config.checkpoint.snapshot.value_or(by_default) ? Memory::not_asked_for_yet : Memory::none;
}

bool Saver::prepare_snapshot() {
  // The rest is for the data's workers, and for the page cache that the checkpoint goes through.
  constexpr double kShareOfFreeMemory = 0.5;
  heartbeat("taking host memory for checkpoints");
  zero::Snapshot& snapshot = state_.snapshot;
  const auto bytes = static_cast<double>(snapshot.bytes());
  const bool fits = bytes * job_.local_size() <=
                    kShareOfFreeMemory * static_cast<double>(device::read_host_memory().available);
  if (job_.all_agree(fits)) {  // so every rank has measured before any allocates
    const bool allocated = snapshot.allocate();
    if (job_.all_agree(allocated)) return true;
  }
  snapshot.release();
  log::info(
      "host memory has no room for a snapshot of {} per rank, so updates wait for checkpoints",
      log::bytes(bytes));
  return false;
}

void Saver::begin(checkpoint::Contents contents, bool is_last) {
  store_.finish();  // the last one may still be reading the snapshot
  if (!is_last && snapshot_memory_ == Memory::not_asked_for_yet)
    snapshot_memory_ = prepare_snapshot() ? Memory::held : Memory::none;
  from_snapshot_ = !is_last && snapshot_memory_ == Memory::held;
  begun_at_ = std::chrono::steady_clock::now();
  all_written_ = false;
  if (from_snapshot_) state_.snapshot.take();
  store_.begin(std::move(contents),
               stored_pieces(from_snapshot_ ? state_.snapshot_pieces() : state_.saved_pieces()));
}

double Saver::seconds_hidden() {
  const bool writing = from_snapshot_ && store_.is_pending();
  if (writing) longest_write_ = std::max(longest_write_, seconds_since(begun_at_));
  // A stop completes the checkpoint under way, and then writes its own.
  return writing ? 2 * longest_write_ : longest_write_;
}

double Saver::seconds_to_save() const {
  constexpr double kUsualBytesPerSecond = 1e9;
  const double bytes = static_cast<double>(state_.snapshot.bytes()) * job_.size();
  return store_.seconds_of_last_save().value_or(bytes / kUsualBytesPerSecond);
}

void Saver::before_update() {
  if (!from_snapshot_ || all_written_) return store_.finish();
  const Trace::Span span(job_.trace(), Trace::Lane::checkpoint, "snapshot");
  device::synchronize(state_.snapshot.copied());
}

}  // namespace shardvox::train
