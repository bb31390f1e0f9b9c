#pragma once

#include <chrono>
#include "engine/base/file.h"

namespace shardvox {

/// An exclusive lock on a file, which is made if need be. It is held until this is destroyed or the
/// process dies, and it keeps out other threads as well as other processes.
class FileLock {
 public:
  enum class State : std::uint8_t {
    held,
    busy,
    unsupported,  ///< the file system has no locks, so nothing is kept out
  };

  /// Waits while someone else holds it, for at most `patience`, and calls `tick` meanwhile.
  FileLock(const fs::path& path, const std::function<void()>& tick,
           std::chrono::seconds patience = std::chrono::years(1));

  State state() const { return state_; }

 private:
  File file_;
  State state_ = State::held;
};

}  // namespace shardvox
