#include "engine/base/files/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <condition_variable>
#include <fstream>
#include <mutex>
#include <random>

namespace shardvox {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryPeriod{5};
constexpr std::chrono::milliseconds kRenewalPeriod{500};
constexpr std::chrono::seconds kLeaseTerm{15};

bool create_if_absent(const fs::path& path) {
  constexpr mode_t kMode = 0666;
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kMode);
  if (descriptor < 0 && errno != EEXIST)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  if (descriptor >= 0) close(descriptor);
  return descriptor >= 0;
}

/// Hosts' clocks differ, so a renewal is a new content and not a time.
std::string read_lease(const fs::path& lease) {
  std::string content;
  std::ifstream(lease) >> content;
  return content;
}

void renew_until_stopped(const std::stop_token& stop, const fs::path& lease) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never_notified;
  std::random_device random;
  while (!stop.stop_requested()) {
    std::ofstream(lease) << random();
    never_notified.wait_for(lock, stop, kRenewalPeriod, [] { return false; });
  }
  std::error_code ignored;
  fs::remove(lease, ignored);
}

}  // namespace

FileLock::FileLock(const fs::path& path, std::chrono::seconds patience, const std::string& notice)
    : file_(path, File::Mode::append) {
  const Deadline deadline = Clock::now() + patience;
  SlowNotice waiting(notice);
  while (flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      state_ = take_lease(fs::path(path).concat(".lease"), deadline, waiting);
      return;
    }
    if (Clock::now() > deadline) {
      state_ = State::busy;
      return;
    }
    waiting.beat();
    std::this_thread::sleep_for(kRetryPeriod);
  }
}

FileLock::State FileLock::take_lease(const fs::path& lease, Deadline deadline,
                                     SlowNotice& waiting) {
  constexpr std::chrono::milliseconds kWatchPeriod{50};
  std::string seen = read_lease(lease);
  Clock::time_point renewed_at = Clock::now();
  while (!create_if_absent(lease)) {
    if (const std::string content = read_lease(lease); content != seen) {
      if (Clock::now() > deadline) return State::busy;
      seen = content;
      renewed_at = Clock::now();
    } else if (Clock::now() - renewed_at > kLeaseTerm) {
      fs::remove(lease);
      continue;
    }
    waiting.beat();
    std::this_thread::sleep_for(kWatchPeriod);
  }
  renewal_ = std::jthread(renew_until_stopped, lease);
  return State::held;
}

}  // namespace shardvox
