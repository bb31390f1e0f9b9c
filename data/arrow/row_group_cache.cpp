#include "data/arrow/row_group_cache.h"

#include <algorithm>

#include "data/arrow/arrow_file.h"

namespace shardvox::data {

std::shared_ptr<const RowGroup> RowGroupCache::get(const fs::path& path, int64_t group,
                                                   const std::string& column) {
  std::unique_lock lock(mutex_);
  calls_ += 1;
  Entry& entry = entries_[{path, group, column}];
  entry.last_call = calls_;
  if (!entry.rows.valid()) {
    // The first thread that needs it reads it, outside the lock, and any others wait for that.
    entry.rows = std::async(std::launch::deferred, [=]() -> std::shared_ptr<const RowGroup> {
      return read_row_group(path, group, column);
    });
  }
  const auto rows = entry.rows;
  std::erase_if(entries_,
                [&](const auto& each) { return calls_ - each.second.last_call > calls_kept_for_; });
  const auto last_call = [](const auto& each) { return each.second.last_call; };
  while (std::ssize(entries_) > most_held_)
    entries_.erase(std::ranges::min_element(entries_, {}, last_call));
  lock.unlock();
  return rows.get();
}

void RowGroupCache::keep_for(int64_t calls) {
  const std::scoped_lock lock(mutex_);
  calls_kept_for_ = std::max(calls_kept_for_, calls);
}

void RowGroupCache::hold_at_most(int64_t row_groups) {
  const std::scoped_lock lock(mutex_);
  most_held_ = row_groups;
}

}  // namespace shardvox::data
