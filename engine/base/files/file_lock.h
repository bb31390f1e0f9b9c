#pragma once

#include <chrono>
#include <thread>

#include "engine/base/files/file.h"

namespace shardvox {

/// An exclusive lock on a file, which is made if need be. It is held until this is destroyed or the
/// process dies, and it keeps out other threads as well as other processes.
///
/// Where the file system has no locks, the holder keeps renewing a lease file beside it. A lease
/// that is not renewed for some seconds is that of a dead process, and is taken over.
class FileLock {
 public:
  enum class State : std::uint8_t { held, busy };

  /// Waits while someone else holds it, for at most `patience`, and calls `tick` meanwhile.
  FileLock(const fs::path& path, const std::function<void()>& tick,
           std::chrono::seconds patience = std::chrono::years(1));

  State state() const { return state_; }

 private:
  using Deadline = std::chrono::steady_clock::time_point;

  State take_lease(const fs::path& lease, const std::function<void()>& tick, Deadline deadline);

  File file_;
  State state_ = State::held;
  std::jthread renewal_;  ///< of a lease, which it removes at its end
};

}  // namespace shardvox
