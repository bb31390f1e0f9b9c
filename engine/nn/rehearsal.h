#pragma once

#include <ATen/ATen.h>
#include <memory>

namespace shardvox::nn {

/// While one lives, this thread can run units on LibTorch's meta device, whose tensors have shapes
/// and no data. Nothing is computed or allocated, but the bytes that would be are counted.
class Rehearsal {
 public:
  /// `for_gpu`: ops take the path that they would take on a GPU.
  explicit Rehearsal(bool for_gpu);
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  /// The most that the tensors made since its start have held at once.
  int64_t peak_bytes() const { return tally_->peak; }

 private:
  struct Tally {
    bool for_gpu;
    int64_t live = 0;
    int64_t peak = 0;
  };
  class Allocator;
  friend bool is_gpu(at::Device device);

  /// This thread's; null outside a rehearsal.
  static std::shared_ptr<Tally>& current();

  std::shared_ptr<Tally> tally_;
};

/// Whether `device` is a GPU, or stands for one in a rehearsal.
bool is_gpu(at::Device device);

}  // namespace shardvox::nn
