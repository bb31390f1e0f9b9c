#pragma once

#include <optional>

#include "engine/base/files/file_lock.h"

namespace shardvox {

/// The hidden, locked folder in which an output is made. It goes with this object or, after a kill,
/// when the next job takes it.
class Staging {
 public:
  /// The staging folder's name in an output that is a folder already, which may be a mount point.
  static constexpr const char* kInside = ".shardvox.partial";

  /// Throws InputError if another job is writing `output`, or if nobody can.
  Staging(const fs::path& output);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// The path at which to make the output. Nothing is there at first.
  fs::path content() const { return folder_ / "content"; }

 private:
  fs::path folder_;
  std::optional<FileLock> lock_;
};

}  // namespace shardvox
