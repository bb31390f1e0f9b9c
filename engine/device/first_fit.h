#pragma once

#include <algorithm>
#include <map>
#include <optional>

namespace shardvox::device {

/// Hands out ranges of [0, size), each at the lowest offset that has room.
class FirstFit {
 public:
  explicit FirstFit(std::size_t size) : gaps_{{0, size}} {}

  std::optional<std::size_t> take(std::size_t size) {
    const auto gap =
        std::ranges::find_if(gaps_, [size](const auto& each) { return each.second >= size; });
    if (gap == gaps_.end()) return std::nullopt;
    const auto [offset, room] = *gap;
    gaps_.erase(gap);
    if (room > size) gaps_.emplace(offset + size, room - size);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t size) {
    const auto gap = gaps_.emplace(offset, size).first;
    join_next(gap);
    if (gap != gaps_.begin()) join_next(std::prev(gap));
  }

 private:
  using Gaps = std::map<std::size_t, std::size_t>;  ///< sizes by offset

  void join_next(Gaps::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  Gaps gaps_;
};

}  // namespace shardvox::device
