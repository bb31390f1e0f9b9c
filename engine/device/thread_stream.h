#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "engine/device/stream.h"

namespace shardvox::device {

/// A host stream with a thread of its own, which sleeps when it has nothing to do. After a task
/// throws, later tasks are dropped and later events rethrow. It must outlive its events' use.
class ThreadStream final : public Stream {
 public:
  /// `idle` runs on the thread about every kIdlePeriod while there is no task, or it is waiting.
  explicit ThreadStream(std::function<void()> idle = [] {});
  /// Finishes the queued tasks.
  ~ThreadStream() override;
  ThreadStream(const ThreadStream&) = delete;
  ThreadStream& operator=(const ThreadStream&) = delete;

  static constexpr std::chrono::milliseconds kIdlePeriod{50};

  void enqueue(Task task) override;
  Event record() override;
  void wait(const Event& event, Site site) override;

  /// Whether another thread is blocked on this stream, which leaves that thread's core free.
  bool awaited() const { return waiters_ > 0; }
  /// For a task that polls: sleeps this long, or until another thread blocks on this stream.
  void rest(std::chrono::microseconds most);

 private:
  class Point;

  void work();

  std::function<void()> idle_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable finished_;
  std::condition_variable awaited_;
  std::deque<Task> tasks_;
  std::int64_t given_ = 0;
  std::int64_t done_ = 0;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::atomic<int> waiters_ = 0;
  std::thread thread_;
};

}  // namespace shardvox::device
