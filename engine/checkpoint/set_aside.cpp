#include "engine/checkpoint/set_aside.h"

#include "engine/base/log.h"

namespace shardvox::checkpoint {
namespace {

fs::path free_path_for(const fs::path& entry) {
  const fs::path aside = entry.parent_path() / kSetAside;
  for (int number = 1;; ++number) {
    const fs::path folder = aside / fmt::format("earlier-{}", number);
    fs::create_directories(folder);
    if (!fs::exists(folder / entry.filename())) return folder / entry.filename();
  }
}

}  // namespace

void move_aside(const fs::path& entry) {
  const fs::path target = free_path_for(entry);
  fs::rename(entry, target);
  log::info("moved the earlier {} to {}", entry.filename().string(), target.string());
}

void keep_copy_aside(const fs::path& file) {
  const fs::path target = free_path_for(file);
  fs::copy_file(file, target);
  log::info("kept the earlier {} as {}", file.filename().string(), target.string());
}

}  // namespace shardvox::checkpoint
