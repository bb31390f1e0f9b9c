#pragma once

#include <ATen/ATen.h>

#include <vector>

namespace shardvox::device {

/// Reusable buffers for collectives. A schedule asks for the same sizes in every round, so the
/// pool stops growing after the first.
///
/// Buffers belong to the compute stream: another stream must wait for compute before it touches
/// a buffer, and compute must wait for that stream before the buffer is dropped.
class Pool {
 public:
  /// `poison` fills each buffer with NaN as it is handed out, for tests.
  Pool(at::Device device, bool poison) : device_(device), poison_(poison) {}

  /// `count` uninitialised elements, which return to the pool when the tensor is dropped.
  at::Tensor take(int64_t count, at::ScalarType type);
  int64_t bytes() const;
  void clear() { buffers_.clear(); }

 private:
  at::Device device_;
  bool poison_;
  std::vector<at::Tensor> buffers_;  ///< by size
};

}  // namespace shardvox::device
