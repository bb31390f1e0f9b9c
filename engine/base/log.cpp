#include "engine/base/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <mutex>

#include "engine/base/launcher.h"
#include "engine/base/text/printable.h"

namespace shardvox::log {
namespace {

/// The width of the terminal that standard error reaches, or 0 if it reaches none.
int terminal_columns() {
  std::string path = "/proc/self/fd/2";
  // mpirun reads a rank's output through a pipe, so what counts is where mpirun's own goes.
  if (parent_is_mpirun()) path = fmt::format("/proc/{}/fd/2", getppid());
  const char* term = std::getenv("TERM");
  if (term != nullptr && std::string_view(term) == "dumb") return 0;
  const int descriptor = open(path.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return 0;
  winsize size{};
  const bool terminal = ioctl(descriptor, TIOCGWINSZ, &size) == 0;
  close(descriptor);
  if (!terminal) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

struct Console {
  Console() { logger.set_pattern("%T %v"); }

  void draw(std::string text) {
    bar = std::move(text);
    fmt::print(stderr, "\r{}\x1b[K", bar);
  }

  std::mutex mutex;
  spdlog::logger logger{"shardvox", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  Level lowest = Level::info;
  int columns = terminal_columns();
  std::string bar;
};

Console& console() {
  static Console instance;  // a process has one standard error
  return instance;
}

}  // namespace

void set_level(Level lowest) {
  const std::scoped_lock lock(console().mutex);
  console().lowest = lowest;
}

void write(Level level, std::string_view message) {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (level < out.lowest) return;
  const std::string bar = out.bar;
  if (!bar.empty()) out.draw("");
  constexpr std::array kPrefixes{"", "warning: ", "error: "};
  out.logger.info("{}{}", kPrefixes.at(static_cast<std::size_t>(level)), escape_controls(message));
  if (!bar.empty() && level != Level::error) out.draw(bar);
}

std::string bytes(double count) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.{}f} {}", count, unit == 0 ? 0 : 1, kUnits.at(unit));
}

std::string duration(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

ProgressBar::ProgressBar(std::string label, double total, double done)
    : label_(std::move(label)), total_(total), first_(done) {}

ProgressBar::~ProgressBar() {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (!out.bar.empty()) std::fputc('\n', stderr);
  out.bar.clear();
}

void ProgressBar::update(double done, std::string_view detail, bool milestone) {
  Console& out = console();
  const auto now = Clock::now();
  const bool due = out.columns > 0 ? now - shown_ > std::chrono::milliseconds(100) || done >= total_
                                   : now - shown_ > std::chrono::seconds(30);
  if (!due && !milestone) return;
  shown_ = now;

  std::string text(detail);
  if (done > first_ && done < total_) {
    const double elapsed = std::chrono::duration<double>(now - start_).count();
    text += fmt::format("  {} left", duration(elapsed / (done - first_) * (total_ - done)));
  }
  if (out.columns == 0) return info("{} {}", label_, text);

  const std::scoped_lock lock(out.mutex);
  if (out.lowest > Level::info) return;
  const int width =
      std::clamp(out.columns - static_cast<int>(label_.size() + text.size()) - 5, 0, 30);
  const int filled = total_ > 0 ? static_cast<int>(width * std::min(1.0, done / total_)) : 0;
  const std::string line =
      fmt::format("{} [{:-<{}}] {}", label_, std::string(filled, '#'), width, text);
  out.draw(line.substr(0, out.columns - 1));  // a line that wraps cannot be redrawn
}

}  // namespace shardvox::log
