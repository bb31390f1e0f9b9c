#include "engine/base/files/cache.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <random>
#include <thread>

#include "engine/base/files/file_lock.h"
#include "engine/base/hash.h"

namespace shardvox {

fs::path user_cache() {
  const char* named = std::getenv("XDG_CACHE_HOME");
  if (named != nullptr && *named != '\0') return fs::absolute(named);
  const char* home = std::getenv("HOME");
  return fs::absolute(fs::path(home != nullptr ? home : "") / ".cache");
}

fs::path cache_folder() {
  const char* named = std::getenv("SHARDVOX_CACHE");
  return named != nullptr && *named != '\0' ? fs::absolute(named) : user_cache() / "shardvox";
}

fs::path private_cache_folder(const std::string& name) {
  fs::path folder = cache_folder() / name;
  std::error_code read_only;  // whoever then writes there reports it
  fs::create_directories(folder, read_only);
  fs::permissions(folder, fs::perms::owner_all, read_only);
  return folder;
}

std::string file_stamp(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

fs::path path_in_cache(const fs::path& cache, std::string_view identity) {
  const std::string name = to_hex(hash(identity));
  return cache / name.substr(0, 2) / name;
}

fs::path make_once(const fs::path& cache, std::string_view identity,
                   const std::function<void(const fs::path&)>& make) {
  fs::path path = path_in_cache(cache, identity);
  const fs::path folder = path.parent_path();
  if (fs::exists(path)) return path;
  fs::create_directories(folder);
  const FileLock lock(folder / ".lock");
  if (fs::exists(path)) return path;
  const fs::path partial = fmt::format("{}.{:08x}.partial", path.string(), std::random_device()());
  try {
    make(partial);
    File(partial, File::Mode::append).sync();
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
  fs::rename(partial, path);
  return path;
}

}  // namespace shardvox
