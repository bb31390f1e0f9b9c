#include "engine/device/host_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "engine/base/log.h"

namespace shardvox::device {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kSegmentBytes = std::size_t{1} << 30U;
constexpr std::size_t kSmallTensorBytes = 4096;

class OutOfHostMemory final : public std::bad_alloc {
 public:
  explicit OutOfHostMemory(const std::string& text) : text_(text) {}
  const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  ///< unlike a string, it is copied without throwing
};

Arena& host_arena() {
  static auto* arena = new Arena;  // never destroyed: tensors may be freed as the process exits
  return *arena;
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = bytes <= kSmallTensorBytes ? c10::alloc_cpu(bytes) : host_arena().allocate(bytes);
    return {data, data, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  static void release(void* data) {
    if (!host_arena().release(data)) c10::free_cpu(data);
  }
};

}  // namespace

Arena::~Arena() {
  for (const Segment& segment : segments_) munmap(segment.memory.data(), segment.memory.size());
}

void Arena::grow(std::size_t bytes) {
  // Untouched pages cost nothing. Under a limit on address space, settle for what is needed.
  for (const std::size_t size : {std::max(bytes, kSegmentBytes), bytes}) {
    void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) continue;
    madvise(mapped, size, MADV_HUGEPAGE);
    segments_.push_back({{static_cast<std::byte*>(mapped), size}, FirstFit(size)});
    return;
  }
  std::size_t used = 0;
  for (const auto& [block, taken] : taken_) used += taken.bytes;
  throw OutOfHostMemory(fmt::format("Tried to allocate {} with {} in use",
                                    log::bytes(static_cast<double>(bytes)),
                                    log::bytes(static_cast<double>(used))));
}

void* Arena::allocate(std::size_t bytes) {
  bytes = (std::max(bytes, kAlignment) + kAlignment - 1) / kAlignment * kAlignment;
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0;; ++index) {
    if (index == segments_.size()) grow(bytes);
    const std::optional<std::size_t> offset = segments_[index].ranges.take(bytes);
    if (!offset) continue;
    std::byte* start = &segments_[index].memory[*offset];
    taken_.emplace(start, Taken{index, bytes});
    return start;
  }
}

bool Arena::release(void* block) {
  const std::scoped_lock lock(mutex_);
  const auto node = taken_.extract(block);
  if (!node) return false;
  Segment& segment = segments_[node.mapped().segment];
  const std::ptrdiff_t offset = static_cast<std::byte*>(block) - segment.memory.data();
  segment.ranges.give_back(offset, node.mapped().bytes);
  return true;
}

void use_host_arena() {
  static ArenaAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
}

}  // namespace shardvox::device
