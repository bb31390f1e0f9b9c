#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "engine/device/stream.h"

namespace shardvox::device {

/// Reusable buffers of bytes. A schedule asks for the same sizes in every round, so the pool stops
/// growing after the first.
///
/// Buffers belong to the compute stream: another stream must wait for compute before it touches
/// a buffer, and compute must wait for that stream before the buffer is given back.
class Pool {
 public:
  /// For tests, `poisoner` is the compute stream, which then fills every free buffer with NaN.
  explicit Pool(at::Device device, Stream* poisoner = nullptr)
      : device_(device), poisoner_(poisoner) {}

  /// Lends an uninitialised buffer.
  at::Tensor take(int64_t bytes);
  /// Takes back what `tensor` is a view of, and resets it. Any other tensor is only reset.
  void give(at::Tensor& tensor);

  int64_t bytes() const;
  void clear() { buffers_.clear(); }

 private:
  struct Buffer {
    at::Tensor memory;
    bool taken = false;
  };

  void poison(const at::Tensor& memory) const;

  at::Device device_;
  Stream* poisoner_;
  std::vector<Buffer> buffers_;  ///< by size
};

}  // namespace shardvox::device
