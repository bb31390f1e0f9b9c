#include "engine/base/new_folder.h"

#include <algorithm>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/file_lock.h"

namespace shardvox {
namespace {

constexpr const char* kStagingInside = ".shardvox.partial";

void move_entries(const fs::path& from, const fs::path& to) {
  const std::vector<fs::path> entries(fs::directory_iterator(from), {});
  for (const fs::path& entry : entries) fs::rename(entry, to / entry.filename());
  sync_folder(to);
}

}  // namespace

bool is_free_folder(const fs::path& path) {
  if (!fs::exists(path)) return !path.empty();
  const auto is_harmless = [](const fs::directory_entry& entry) {
    const fs::path name = entry.path().filename();
    return name == kStagingInside || name == "lost+found";  // a new file system has that
  };
  return fs::is_directory(path) && std::ranges::all_of(fs::directory_iterator(path), is_harmless);
}

void fill_folder(const fs::path& to, const std::function<void(const fs::path&)>& fill) {
  const bool is_there = fs::exists(to);
  if (!is_there && fs::is_symlink(to))
    throw InputError("{} is a link to {}, which does not exist; make that folder", to.string(),
                     fs::read_symlink(to).string());
  const fs::path staging = is_there
                               ? to / kStagingInside
                               : to.parent_path() / ("." + to.filename().string() + ".partial");
  std::error_code error;
  fs::create_directories(staging, error);
  if (error)
    throw InputError("cannot write in {}: {}", staging.parent_path().string(), error.message());
  std::optional<FileLock> lock;
  lock.emplace(staging / "lock", [] {}, /*patience=*/std::chrono::seconds(0));
  if (lock->state() == FileLock::State::busy)
    throw InputError("another job is writing {}; name another folder", to.string());
  const auto tidy_up = [&] {
    lock.reset();  // NFS keeps the folder of a file that is open
    fs::remove_all(staging, error);
  };
  try {
    const fs::path content = staging / "content";
    fs::remove_all(content);
    fs::create_directory(content);
    fill(content);
    if (!is_free_folder(to))
      throw InputError("{} was filled by something else meanwhile; name a new folder", to.string());
    if (fs::exists(to)) {
      move_entries(content, to);
    } else {
      publish_folder(content, to);
    }
  } catch (...) {
    tidy_up();
    throw;
  }
  tidy_up();
}

}  // namespace shardvox
