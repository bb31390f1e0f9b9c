// Which work is known to precede which, as vector clocks. Nothing ever finishes by itself: work is
// complete only for a stream, or the host, that has waited for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace dry_gpu {

using StreamId = const void*;

struct Access {
  const void* start;
  std::int64_t bytes;
  bool writes;
};

inline Access reads(const void* start, std::int64_t bytes) {
  return {start, bytes, false};
}
inline Access writes(const void* start, std::int64_t bytes) {
  return {start, bytes, true};
}

/// A point in a stream: how many launches of each stream precede it.
using Clock = std::map<StreamId, std::int64_t>;

class Order {
 public:
  /// The point after all that a stream has been given.
  Clock point(StreamId stream);
  void stream_waits(StreamId stream, const Clock& until);
  /// All threads count as one host, since what orders them cannot be seen.
  void host_waits(const Clock& until);
  void host_waits_for_all();
  bool host_has_passed(const Clock& point) const;

  /// Adds a launch, and describes a race if it has one. `name` must outlive this.
  std::optional<std::string> launch(StreamId stream, std::string_view name,
                                    std::span<const Access> accesses);

 private:
  struct Pending {
    std::int64_t number;  ///< of its launch in the stream
    std::string_view name;
    Access access;
  };
  struct Stream {
    Clock clock;
    std::deque<Pending> pending;  ///< what the host has not waited for, oldest first
  };

  std::map<StreamId, Stream> streams_;
  Clock host_;
};

}  // namespace dry_gpu
