#include "engine/base/outputs/staging.h"

#include "engine/base/error.h"

namespace shardvox {
namespace {

constexpr const char* kLockFile = "lock";

fs::path staging_folder_of(const fs::path& output) {
  constexpr std::size_t kLongestName = 200;  // of the 255 bytes that a name may have
  if (fs::is_directory(output)) return output / Staging::kInside;
  const std::string name = output.filename().string().substr(0, kLongestName);
  return output.parent_path() / ("." + name + ".partial");
}

}  // namespace

Staging::Staging(const fs::path& output) : folder_(staging_folder_of(output)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error)
    throw InputError("cannot write in {}: {}", folder_.parent_path().string(), error.message());
  lock_.emplace(folder_ / kLockFile, /*patience=*/std::chrono::seconds(0));
  if (lock_->state() == FileLock::State::busy)
    throw InputError("another job is writing {}; wait for it, or choose another name",
                     output.string());
  fs::remove_all(content());
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(content(), ignored);
  fs::remove(folder_ / kLockFile, ignored);  // while it is held, so that it is nobody else's
  lock_.reset();                             // NFS keeps the folder of a file that is open
  fs::remove(folder_, ignored);
}

}  // namespace shardvox
