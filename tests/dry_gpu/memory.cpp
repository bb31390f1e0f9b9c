#include "tests/dry_gpu/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/dry_gpu/options.h"

namespace dry_gpu {
namespace {

constexpr std::size_t kMiB = 1 << 20;
/// In every floating-point type, bytes of this make a NaN.
constexpr int kPoison = 0xFF;

}  // namespace

std::size_t Memory::limit(Place place) {
  return kMiB * (place == Place::device ? options().memory_mib : options().pinned_mib);
}

std::size_t Memory::available(Place place) {
  const std::size_t taken = place == Place::device ? kMiB * options().taken_mib : 0;
  return limit(place) - taken - used_[place];
}

void* Memory::allocate(Place place, std::size_t bytes) {
  if (bytes > available(place)) return nullptr;
  const bool holds_data = place != Place::device || options().computes;
  void* start = mmap(nullptr, bytes, holds_data ? PROT_READ | PROT_WRITE : PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  if (options().computes) std::memset(start, kPoison, bytes);
  const auto* first = static_cast<const std::byte*>(start);
  allocations_[first] = {place, first + bytes};
  used_[place] += bytes;
  return start;
}

bool Memory::release(Place place, void* start) {
  const auto found = allocations_.find(static_cast<const std::byte*>(start));
  if (found == allocations_.end() || found->second.place != place) return false;
  const std::size_t bytes = found->second.end - found->first;
  munmap(start, bytes);
  used_[place] -= bytes;
  allocations_.erase(found);
  return true;
}

const Memory::Allocation* Memory::find(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto after = allocations_.upper_bound(byte);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& before = std::prev(after)->second;
  return byte < before.end ? &before : nullptr;
}

Place Memory::place_of(const void* address) const {
  const Allocation* allocation = find(address);
  return allocation == nullptr ? Place::pageable : allocation->place;
}

bool Memory::holds(const void* start, std::size_t bytes) const {
  const Allocation* allocation = find(start);
  return allocation != nullptr && static_cast<const std::byte*>(start) + bytes <= allocation->end;
}

}  // namespace dry_gpu
