// Logs go to standard error. Only rank 0 prints, except for errors.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace shardvox::log {

enum class Level : std::uint8_t { info, warning, error };

void set_level(Level lowest);
void write(Level level, std::string_view message);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

std::string bytes(double count);
std::string duration(double seconds);

/// A bar that is redrawn in place on a terminal, and plain lines anywhere else.
class ProgressBar {
 public:
  /// `done` is where a resumed task starts.
  ProgressBar(std::string label, double total, double done = 0);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Without a terminal, prints a line if `milestone` is set or none was printed for a while.
  void update(double done, std::string_view detail, bool milestone = false);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  double total_;
  double first_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace shardvox::log
