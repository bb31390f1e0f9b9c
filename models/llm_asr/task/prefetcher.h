#pragma once

#include <ATen/Parallel.h>

#include <deque>
#include <future>

#include "kernels/cpu.h"

namespace shardvox::asr {

/// Prepares items on background threads, and hands them out in order.
template <class T>
class Prefetcher {
 public:
  using Job = std::function<T()>;

  /// `next_job` runs on the caller's thread, and returns an empty job at the end.
  Prefetcher(int64_t depth, std::function<Job()> next_job) : next_job_(std::move(next_job)) {
    for (int64_t i = 0; i < depth; ++i) start_one();
  }

  bool done() const { return ahead_.empty(); }

  /// Rethrows what the item's job threw.
  T take() {
    T item = ahead_.front().get();
    ahead_.pop_front();
    start_one();
    return item;
  }

 private:
  void start_one() {
    Job job = next_job_();
    if (!job) return;
    ahead_.push_back(std::async(std::launch::async, [job = std::move(job)] {
      at::internal::lazy_init_num_threads();
      kernels::set_threads(1);  // a team of its own would fight compute's for the cores
      return job();
    }));
  }

  std::function<Job()> next_job_;
  std::deque<std::future<T>> ahead_;
};

}  // namespace shardvox::asr
