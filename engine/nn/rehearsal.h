#pragma once

#include <ATen/ATen.h>
#include <memory>
#include <utility>

#include "engine/device/first_fit.h"

namespace shardvox::nn {

struct Work {
  double product_flop = 0;
  double attention_flop = 0;
  double bytes = 0;  ///< of the tensors that were made
};

/// While one lives, this thread can run units on LibTorch's meta device, whose tensors have shapes
/// and no data. Nothing is computed or allocated, but the bytes and the FLOP are counted.
class Rehearsal {
 public:
  /// `for_gpu`: ops take the path that they would take on a GPU.
  explicit Rehearsal(bool for_gpu);
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  /// The most that the tensors made since its start have held at once. On a CPU that includes
  /// the holes that device::Arena would leave between them.
  int64_t peak_bytes() const { return tally_->peak; }
  /// What was done since the last call.
  Work take_work() { return std::exchange(tally_->work, {}); }

  /// An op calls this in place of its arithmetic.
  static void count(const Work& work);

 private:
  struct Tally {
    bool for_gpu;
    int64_t live = 0;
    int64_t peak = 0;
    Work work;
    device::FirstFit arena{std::numeric_limits<std::size_t>::max()};
  };
  class Allocator;
  friend bool is_gpu(at::Device device);

  /// This thread's tally; null outside a rehearsal.
  static std::shared_ptr<Tally>& current();

  std::shared_ptr<Tally> tally_;
};

/// Whether `device` is a GPU, or stands for one in a rehearsal.
bool is_gpu(at::Device device);

}  // namespace shardvox::nn
