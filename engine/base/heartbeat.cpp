#include "engine/base/heartbeat.h"

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

namespace shardvox {
namespace {

std::atomic<std::uint64_t> heartbeats = 0;
std::mutex activity_mutex;
std::array<char, kMostActivityBytes> activity_text{"starting"};
thread_local std::function<void()> cancellation_check;

}  // namespace

void heartbeat() {
  heartbeats += 1;
  if (cancellation_check) cancellation_check();
}

void heartbeat(std::string_view activity) {
  {
    const std::scoped_lock lock(activity_mutex);
    const std::size_t length = activity.copy(activity_text.data(), kMostActivityBytes - 1);
    activity_text.at(length) = '\0';
  }
  heartbeat();
}

std::uint64_t heartbeat_count() {
  return heartbeats;
}

std::string current_activity() {
  const std::scoped_lock lock(activity_mutex);
  return activity_text.data();
}

const char* current_activity_unlocked() {
  return activity_text.data();
}

CancellationScope::CancellationScope(std::function<void()> check)
    : outer_(std::exchange(cancellation_check, std::move(check))) {}

CancellationScope::~CancellationScope() {
  cancellation_check = std::move(outer_);
}

}  // namespace shardvox
