// A process's signs of life, for its watchdog. Any thread may give them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace shardvox {

/// Long work calls this to show that it is not stuck.
void heartbeat();

/// A heartbeat that also names the work, for the message if the process fails. `activity` completes
/// "while ...".
void heartbeat(std::string_view activity);

std::uint64_t heartbeat_count();

inline constexpr std::size_t kMostActivityBytes = 200;

/// The activity that a heartbeat named last.
std::string current_activity();

/// The current activity for a signal handler, which cannot lock.
const char* current_activity_unlocked();

/// While it lives, each heartbeat of its thread calls `check`, which may throw to end the work.
class CancellationScope {
 public:
  explicit CancellationScope(std::function<void()> check);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  std::function<void()> outer_;
};

}  // namespace shardvox
