#include "engine/device/thread_stream.h"

#include "kernels/cpu.h"

namespace shardvox::device {

class ThreadStream::Point final : public EventState {
 public:
  Point(ThreadStream& stream, std::int64_t tasks) : stream_(stream), tasks_(tasks) {}

  void synchronize() override {
    while (!synchronize_for(std::chrono::hours(1))) {
    }
  }

  bool synchronize_for(std::chrono::milliseconds most) override {
    std::unique_lock lock(stream_.mutex_);
    if (stream_.done_ < tasks_) stream_.awaited_.notify_one();
    ++stream_.waiters_;
    const bool passed =
        stream_.finished_.wait_for(lock, most, [this] { return stream_.done_ >= tasks_; });
    --stream_.waiters_;
    if (stream_.failure_) std::rethrow_exception(stream_.failure_);
    return passed;
  }

 private:
  ThreadStream& stream_;
  std::int64_t tasks_;
};

ThreadStream::ThreadStream(std::function<void()> idle)
    : idle_(std::move(idle)), thread_([this] { work(); }) {}

ThreadStream::~ThreadStream() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  queued_.notify_one();
  thread_.join();
}

void ThreadStream::enqueue(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    ++given_;
  }
  queued_.notify_one();
}

Event ThreadStream::record() {
  const std::scoped_lock lock(mutex_);
  return std::make_shared<Point>(*this, given_);
}

void ThreadStream::wait(const Event& event, Site /*site*/) {
  if (!event) return;
  enqueue([this, event](kernels::Stream) {
    while (!event->synchronize_for(kIdlePeriod)) idle_();
  });
}

void ThreadStream::rest(std::chrono::microseconds most) {
  std::unique_lock lock(mutex_);
  awaited_.wait_for(lock, most);
}

void ThreadStream::work() {
  kernels::set_threads(1);  // the other cores belong to compute
  std::unique_lock lock(mutex_);
  while (!closing_ || !tasks_.empty()) {
    if (!queued_.wait_for(lock, kIdlePeriod, [this] { return closing_ || !tasks_.empty(); })) {
      lock.unlock();
      idle_();
      lock.lock();
    }
    if (tasks_.empty()) continue;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) task({});
    } catch (...) {
      failure = std::current_exception();
    }
    task = nullptr;
    lock.lock();
    failure_ = failure;
    ++done_;
    finished_.notify_all();
  }
}

}  // namespace shardvox::device
