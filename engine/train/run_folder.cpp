#include "engine/train/run_folder.h"

#include <sys/file.h>

#include <random>

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace shardvox::train {
namespace {

constexpr const char* kScratch = ".scratch";

bool within_seconds(int seconds, Activity& activity, const std::function<bool()>& done) {
  for (int attempt = 0; attempt < 10 * seconds; ++attempt) {
    if (done()) return true;
    activity.tick();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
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
  // A network file system may take a moment to show a new name.
  const bool shared = within_seconds(5, job.activity(), [this] {
    std::error_code error;
    const fs::directory_iterator refresh(scratch_.parent_path(), error);
    return fs::exists(scratch_, error);
  });
  if (!shared) {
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
    lock_ = std::make_unique<File>(path_ / ".lock", File::Mode::append);
  } catch (const std::system_error& error) {
    throw InputError("cannot write in output_dir ({}): {}", path_.string(), error.code().message());
  }
  // The system drops this lock when its holder dies, which a job just killed may not have yet.
  const bool locked = within_seconds(5, job_.activity(), [this] {
    if (flock(lock_->descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno == EWOULDBLOCK) return false;
    log::warn("{} has no file locks, so nothing stops a second job from writing there",
              path_.string());
    return true;
  });
  if (!locked)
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
