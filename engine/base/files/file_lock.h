#pragma once

#include <chrono>
#include <thread>

#include "engine/base/files/file.h"
#include "engine/base/slow_notice.h"

namespace shardvox {

/// An exclusive lock on a file, which is made if need be. It is held until this is destroyed or the
/// process dies, and it keeps out other threads as well as other processes.
///
/// Where the file system has no locks, the holder keeps renewing a lease file beside it. A lease
/// that is not renewed for some seconds is that of a dead process, and is taken over.
class FileLock {
 public:
  enum class State : std::uint8_t { held, busy };

  /// Waits while someone else holds it, for at most `patience`.
  FileLock(const fs::path& path, std::chrono::seconds patience) : FileLock(path, patience, "") {}
  /// Waits for as long as it takes, and logs any `notice` if that is long.
  explicit FileLock(const fs::path& path, const std::string& notice = "")
      : FileLock(path, std::chrono::years(1), notice) {}

  State state() const { return state_; }

 private:
  using Deadline = std::chrono::steady_clock::time_point;

  FileLock(const fs::path& path, std::chrono::seconds patience, const std::string& notice);
  State take_lease(const fs::path& lease, Deadline deadline, SlowNotice& waiting);

  File file_;
  State state_ = State::held;
  std::jthread renewal_;  ///< of a lease, which it removes at its end
};

}  // namespace shardvox
