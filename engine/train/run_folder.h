#pragma once

#include "engine/base/outputs/folder.h"
#include "engine/comm/job.h"
#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

/// This job's sole use of `output_dir`, and all that it writes there beside checkpoints. All ranks
/// must construct and destroy it, and rank 0 alone calls the methods that write.
class RunFolder {
 public:
  static constexpr const char* kMetricsFile = "metrics.jsonl";
  static constexpr const char* kSummaryFile = "summary.json";
  static constexpr const char* kFinal = "final";

  /// Throws InputError if another job is using the folder, if some rank cannot see it, or if it
  /// holds someone else's files where the run's will go. The arguments must outlive it.
  RunFolder(const Config& config, Task::Files task_files, comm::Job& job);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  /// A folder for what is not complete yet. It goes with the job or, after a kill, at the next
  /// start.
  const fs::path& scratch() const { return scratch_; }

  /// Only the run with this id replaces the final/ that it wrote.
  void set_run_id(std::string id) { run_id_ = std::move(id); }
  /// Throws InputError now, rather than after the training, if a result may not be written.
  void check_results();
  /// Writes the resolved config to config.toml or, if that is the user's own, to resolved.toml.
  void write_config(const std::string& text);
  OutputFolder& files() { return *files_; }
  void write_final(const OutputFolder::Fill& fill);
  void write_trace(const std::string& text);

 private:
  void lock();
  void claim_files();
  /// Takes over the files of a run by a release that kept no receipts.
  void adopt_files();
  OutputFolder final_folder() {
    return {gate_, {"output_dir", config_.output_dir / kFinal, "train " + run_id_}};
  }
  /// Whether final/ is from a release that kept no receipts. Nobody can tell if that was edited, so
  /// it is set aside.
  bool has_adopted_final() const;
  void clear_scratch() const;
  Output trace() const { return {"train.trace", config_.trace, "train.trace"}; }

  const Config& config_;
  Task::Files task_files_;
  comm::Job& job_;
  std::string run_id_;
  fs::path scratch_;
  OutputGate gate_;
  std::optional<FileLock> lock_;
  std::optional<OutputFolder> files_;
};

}  // namespace shardvox::train
