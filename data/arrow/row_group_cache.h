#pragma once

#include <future>
#include <map>
#include <mutex>

#include "engine/base/files/file.h"

namespace shardvox::data {

class RowGroup;

/// The row groups in use. One can only be read whole, so it is kept until its rows are no longer
/// asked for. Any thread may use it.
class RowGroupCache {
 public:
  /// Throws InputError.
  std::shared_ptr<const RowGroup> get(const fs::path& path, int64_t group,
                                      const std::string& column);

  /// From now on, at least this many calls of get() may pass between two uses of a row group.
  void keep_for(int64_t calls);
  /// From now on, a row group beyond this many drops the one that was used longest ago.
  void hold_at_most(int64_t row_groups);

  /// In this many calls, one of a sampler's eight row groups is passed over in 1 case of 5,000.
  static constexpr int64_t kLeastCalls = 64;

 private:
  struct Entry {
    std::shared_future<std::shared_ptr<const RowGroup>> rows;
    int64_t last_call = 0;
  };

  std::mutex mutex_;
  std::map<std::tuple<fs::path, int64_t, std::string>, Entry> entries_;
  int64_t calls_ = 0;
  int64_t calls_kept_for_ = kLeastCalls;
  int64_t most_held_ = INT64_MAX;
};

}  // namespace shardvox::data
