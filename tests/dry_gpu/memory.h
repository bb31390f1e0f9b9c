#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace dry_gpu {

enum class Place : std::uint8_t { pageable, pinned, device };

/// A GPU's memory and the host's pinned memory. Unless the GPU computes, device memory is
/// addresses with nothing behind them, so it is free, and reading it on the host crashes.
class Memory {
 public:
  /// Null if that would exceed the limit in options().
  void* allocate(Place place, std::size_t bytes);
  /// Returns false if no allocation in that place starts there.
  bool release(Place place, void* start);

  Place place_of(const void* address) const;
  /// Whether these bytes lie within one allocation.
  bool holds(const void* start, std::size_t bytes) const;
  static std::size_t limit(Place place);
  std::size_t available(Place place);

 private:
  struct Allocation {
    Place place;
    const std::byte* end;
  };

  const Allocation* find(const void* address) const;

  std::map<const std::byte*, Allocation> allocations_;
  std::map<Place, std::size_t> used_;
};

}  // namespace dry_gpu
