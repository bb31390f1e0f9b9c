#pragma once

#include <chrono>
#include <future>

#include "engine/base/heartbeat.h"

namespace shardvox {

/// The result of work on another thread that gives no heartbeats of its own, such as a transfer by
/// rclone. The wait gives them instead, however long it takes.
template <class Result>
Result await_with_heartbeats(std::future<Result> work) {
  constexpr std::chrono::milliseconds kHeartbeatPeriod{100};
  while (work.wait_for(kHeartbeatPeriod) != std::future_status::ready) heartbeat();
  return work.get();
}

}  // namespace shardvox
