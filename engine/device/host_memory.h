#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "engine/device/first_fit.h"

namespace shardvox::device {

/// Memory that is reused rather than returned, in huge pages where the system has them.
///
/// malloc() gives large blocks back to the system, so each step would fault all its activations
/// in again; and tensors change size with every batch, which defeats caches by size. Taking the
/// lowest address that fits keeps the touched memory close to the live peak.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// 64-byte aligned. Throws std::bad_alloc. Any thread may call these.
  void* allocate(std::size_t bytes);
  /// Returns false if `block` is not from this arena.
  bool release(void* block);

 private:
  struct Segment {
    std::span<std::byte> memory;
    FirstFit ranges;
  };
  struct Taken {
    std::size_t segment;
    std::size_t bytes;
  };

  void grow(std::size_t bytes);

  std::mutex mutex_;
  std::vector<Segment> segments_;
  std::map<void*, Taken> taken_;
};

/// Makes LibTorch take all but the smallest host tensors from one Arena.
void use_host_arena();

}  // namespace shardvox::device
