#include "tests/dry_gpu/order.h"

#include <fmt/format.h>

#include <algorithm>

namespace dry_gpu {
namespace {

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, launches] : other) clock[stream] = std::max(clock[stream], launches);
}

bool conflict(const Access& a, const Access& b) {
  const auto* a_start = static_cast<const std::byte*>(a.start);
  const auto* b_start = static_cast<const std::byte*>(b.start);
  return (a.writes || b.writes) && a_start < b_start + b.bytes && b_start < a_start + a.bytes;
}

const char* verb(const Access& access) {
  return access.writes ? "writes" : "reads";
}

}  // namespace

Clock Order::point(StreamId stream) {
  return streams_[stream].clock;
}

void Order::stream_waits(StreamId stream, const Clock& until) {
  join(streams_[stream].clock, until);
}

void Order::host_waits(const Clock& until) {
  join(host_, until);
  for (auto& [id, stream] : streams_) {
    while (!stream.pending.empty() && stream.pending.front().number <= host_[id])
      stream.pending.pop_front();
  }
}

void Order::host_waits_for_all() {
  for (const auto& [id, stream] : streams_) host_waits(stream.clock);
}

bool Order::host_has_passed(const Clock& point) const {
  return std::ranges::all_of(point, [this](const auto& entry) {
    const auto known = host_.find(entry.first);
    return entry.second <= (known == host_.end() ? 0 : known->second);
  });
}

std::optional<std::string> Order::launch(StreamId stream, std::string_view name,
                                         std::span<const Access> accesses) {
  Stream& own = streams_[stream];
  for (const auto& [id, other] : streams_) {
    const std::int64_t ordered = own.clock[id];
    for (auto earlier = other.pending.rbegin();
         earlier != other.pending.rend() && earlier->number > ordered; ++earlier) {
      for (const Access& access : accesses) {
        if (!conflict(access, earlier->access)) continue;
        return fmt::format("a race: {} {} what {} {} on another stream, with no wait between them",
                           name, verb(access), earlier->name, verb(earlier->access));
      }
    }
  }
  const std::int64_t number = ++own.clock[stream];
  for (const Access& access : accesses) own.pending.push_back({number, name, access});
  return std::nullopt;
}

}  // namespace dry_gpu
