#include "engine/train/run_folder.h"

#include <random>

#include "engine/base/error.h"
#include "engine/base/file_lock.h"
#include "engine/base/log.h"

namespace shardvox::train {
namespace {

constexpr const char* kScratch = ".scratch";
constexpr std::chrono::seconds kPatience{5};

/// A network file system may take a moment to show a new name.
bool appears(const fs::path& path, Activity& activity) {
  constexpr std::chrono::milliseconds kRetryPeriod{100};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    std::error_code error;
    const fs::directory_iterator refresh(path.parent_path(), error);
    if (fs::exists(path, error)) return true;
    activity.tick();
    std::this_thread::sleep_for(kRetryPeriod);
  }
  return false;
}

}  // namespace

RunFolder::RunFolder(fs::path path, comm::Job& job) : path_(std::move(path)), job_(job) {
  job.activity().set("opening output_dir");
  scratch_ = job.from_leader([this] {
    claim();
    return scratch_.string();
  });
  if (!appears(scratch_, job.activity())) {
    throw InputError(
        "{} does not see the files that {} writes in output_dir ({}). Put it on a file system that "
        "all hosts share",
        job.name(job.rank()), job.name(0), path_.string());
  }
  job.barrier();
}

void RunFolder::claim() {
  try {
    fs::create_directories(path_);
    // The system drops this lock when its holder dies, which a job just killed may not have yet.
    lock_ =
        std::make_unique<FileLock>(path_ / ".lock", [this] { job_.activity().tick(); }, kPatience);
  } catch (const std::system_error& error) {
    throw InputError("cannot write in output_dir ({}): {}", path_.string(), error.code().message());
  }
  if (lock_->state() == FileLock::State::unsupported)
    log::warn("{} has no file locks, so nothing stops a second job from writing there",
              path_.string());
  if (lock_->state() == FileLock::State::busy)
    throw InputError("another job is using output_dir ({}). Wait for it, or choose another folder",
                     path_.string());
  // Each job has its own name, in case a rank of a killed job is still writing.
  std::error_code still_in_use;
  fs::remove_all(path_ / kScratch, still_in_use);
  scratch_ =
      path_ / kScratch / fmt::format("{}-{:08x}", std::time(nullptr), std::random_device()());
  fs::create_directories(scratch_);
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (job_.leads()) fs::remove_all(path_ / kScratch, ignored);
}

}  // namespace shardvox::train
