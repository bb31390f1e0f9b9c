#include "engine/base/files/check_once.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files/cache.h"
#include "engine/base/files/file_lock.h"
#include "engine/base/hash.h"

namespace shardvox {
namespace {

/// A copy can keep a file's time of modification, but not the time of its inode's last change.
std::string identity_of(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{} {} {} {}.{}", fs::absolute(path).string(), status.st_ino, status.st_size,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

bool check_once(const fs::path& path, std::string_view claim, int64_t bytes,
                const std::function<bool()>& check) {
  constexpr int64_t kLeastBytesNoted = 1 << 20;
  if (bytes < kLeastBytesNoted) return check();
  const fs::path folder = private_cache_folder("checked") / to_hex(hash(identity_of(path)));
  const fs::path note = folder / to_hex(hash(claim));
  std::error_code read_only;
  if (fs::exists(note, read_only)) return true;
  fs::create_directory(folder, read_only);
  if (access(folder.c_str(), W_OK) != 0) return check();

  const FileLock lock(folder / ".lock");
  if (fs::exists(note)) return true;
  if (!check()) return false;
  const File empty(note, File::Mode::create);
  return true;
}

}  // namespace shardvox
