#pragma once

#include "engine/base/file.h"
#include "engine/comm/job.h"

namespace shardvox {
class FileLock;
}

namespace shardvox::train {

/// This job's sole use of `output_dir`. All ranks must construct and destroy it.
class RunFolder {
 public:
  /// Throws InputError if another job is using the folder, or if some rank cannot see it.
  RunFolder(fs::path path, comm::Job& job);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  /// For what is not complete yet. It goes with the job or, after a kill, at the next start.
  const fs::path& scratch() const { return scratch_; }

 private:
  void claim();

  fs::path path_;
  fs::path scratch_;
  comm::Job& job_;
  std::unique_ptr<FileLock> lock_;
};

}  // namespace shardvox::train
