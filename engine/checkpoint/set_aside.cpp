#include "engine/checkpoint/set_aside.h"

#include "engine/base/log.h"

namespace shardvox::checkpoint {
namespace {

fs::path free_place_for(const fs::path& entry) {
  const fs::path aside = entry.parent_path() / kSetAside;
  for (int number = 1;; ++number) {
    const fs::path folder = aside / fmt::format("earlier-{}", number);
    fs::create_directories(folder);
    if (!fs::exists(folder / entry.filename())) return folder / entry.filename();
  }
}

}  // namespace

void move_aside(const fs::path& entry) {
  const fs::path place = free_place_for(entry);
  fs::rename(entry, place);
  log::info("moved the earlier {} to {}", entry.filename().string(), place.string());
}

void keep_copy_aside(const fs::path& file) {
  const fs::path place = free_place_for(file);
  fs::copy_file(file, place);
  log::info("kept the earlier {} as {}", file.filename().string(), place.string());
}

}  // namespace shardvox::checkpoint
