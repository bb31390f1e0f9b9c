#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace shardvox {

/// What this rank is doing, for the message if it fails. Any thread may use it.
class Activity {
 public:
  static constexpr std::size_t kCapacity = 200;

  /// `what` completes "while ...". It counts as progress.
  void set(std::string_view what) {
    const std::scoped_lock lock(mutex_);
    text_.at(what.copy(text_.data(), kCapacity - 1)) = '\0';
    tick();
  }

  /// Long work calls this to show that it is not stuck.
  void tick() { ++ticks_; }
  std::uint64_t ticks() const { return ticks_; }

  std::string text() const {
    const std::scoped_lock lock(mutex_);
    return text_.data();
  }

  /// For a signal handler, which cannot lock.
  const char* raw_text() const { return text_.data(); }

 private:
  mutable std::mutex mutex_;
  std::array<char, kCapacity> text_{"starting"};
  std::atomic<std::uint64_t> ticks_ = 0;
};

}  // namespace shardvox
