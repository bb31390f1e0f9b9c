// Streams and events, with the same meaning on the CPU and on CUDA.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <source_location>

#include "kernels/kernel.h"

namespace shardvox::device {

/// A point in a stream.
class EventState {
 public:
  virtual ~EventState() = default;
  /// Blocks the host until the stream has passed this point. Rethrows what made the stream fail.
  virtual void synchronize() = 0;
  /// Blocks the host until the stream has passed this point, or returns false after `most`.
  virtual bool synchronize_for(std::chrono::milliseconds most) = 0;
  /// A cudaEvent_t, or null for a point in a host stream.
  virtual void* cuda_handle() const { return nullptr; }
};

/// A null event has already happened.
using Event = std::shared_ptr<EventState>;

inline void synchronize(const Event& event) {
  if (event) event->synchronize();
}

/// Work that runs in the order given. One thread gives it.
class Stream {
 public:
  using Task = std::function<void(kernels::Stream)>;
  using Site = std::source_location;

  virtual ~Stream() = default;
  /// A host stream calls the task when its turn comes. A CUDA stream calls it at once, and the
  /// task queues its work on the handle that it is given.
  virtual void enqueue(Task task) = 0;
  /// The point after everything given so far.
  virtual Event record() = 0;
  /// Work given from now on starts after `event`. A CUDA stream cannot wait for a host's event, so
  /// then the caller does. The tests tell waits apart by `site`, to show that each is needed.
  virtual void wait(const Event& event, Site site = Site::current()) = 0;
  /// Work given from now on starts after all that `other` has been given.
  void follow(Stream& other, Site site = Site::current()) { wait(other.record(), site); }

  template <class Op>
  void run(const Op& op) {
    enqueue([op](kernels::Stream stream) { kernels::run(op, stream); });
  }
};

/// The calling thread itself: the CPU's compute stream.
class InlineStream final : public Stream {
 public:
  void enqueue(Task task) override { task({}); }
  Event record() override { return nullptr; }
  void wait(const Event& event, Site /*site*/) override { synchronize(event); }
};

}  // namespace shardvox::device
