#include "engine/base/file_lock.h"

#include <sys/file.h>
#include <thread>

namespace shardvox {

FileLock::FileLock(const fs::path& path, const std::function<void()>& tick,
                   std::chrono::seconds patience)
    : file_(path, File::Mode::append) {
  constexpr std::chrono::milliseconds kRetryPeriod{5};
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      state_ = State::unsupported;
      return;
    }
    if (std::chrono::steady_clock::now() > deadline) {
      state_ = State::busy;
      return;
    }
    tick();
    std::this_thread::sleep_for(kRetryPeriod);
  }
}

}  // namespace shardvox
