#pragma once

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"

namespace shardvox {

/// Says once in the log what is being waited for, if the wait turns out to be long. An empty
/// message says nothing.
class SlowNotice {
 public:
  explicit SlowNotice(std::string message) : message_(std::move(message)) {}

  /// A heartbeat of the wait.
  void beat() {
    heartbeat();
    if (said_ || message_.empty() || std::chrono::steady_clock::now() < due_) return;
    said_ = true;
    log::info("{}", message_);
  }

 private:
  static constexpr std::chrono::seconds kQuietWait{1};

  std::string message_;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + kQuietWait;
  bool said_ = false;
};

}  // namespace shardvox
