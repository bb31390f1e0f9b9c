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
  using Producer = std::function<T()>;

  /// `next_producer` runs on the caller's thread, and returns an empty producer at the end.
  Prefetcher(int64_t depth, std::function<Producer()> next_producer)
      : next_producer_(std::move(next_producer)) {
    for (int64_t i = 0; i < depth; ++i) start_one();
  }

  bool done() const { return ahead_.empty(); }

  /// Rethrows what the item's producer threw.
  T take() {
    T item = ahead_.front().get();
    ahead_.pop_front();
    start_one();
    return item;
  }

 private:
  void start_one() {
    Producer producer = next_producer_();
    if (!producer) return;
    ahead_.push_back(std::async(std::launch::async, [producer = std::move(producer)] {
      at::internal::lazy_init_num_threads();
      kernels::set_threads(1);  // a team of its own would fight compute's for the cores
      return producer();
    }));
  }

  std::function<Producer()> next_producer_;
  std::deque<std::future<T>> ahead_;
};

}  // namespace shardvox::asr
