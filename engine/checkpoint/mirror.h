#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "engine/base/files/file.h"

namespace shardvox::checkpoint {

/// Keeps an rclone remote's checkpoints equal to a folder's lasting ones, from a thread of its own.
/// A store that fails is retried for as long as the run lasts, and never stops it.
class Mirror {
 public:
  /// Copies the remote's complete checkpoints into `folder`, which has none. `scratch` is on the
  /// same disk. Throws if the remote cannot be read.
  static void restore(const std::string& remote, const fs::path& folder, const fs::path& scratch);

  /// `former` are checkpoints that the run has set aside; their copies on the remote may go.
  Mirror(std::string remote, std::string run_id, fs::path folder, fs::path scratch,
         const std::vector<fs::path>& former);

  /// The folder has changed.
  void notify();
  /// Waits until the remote is up to date, it has failed a few more times, or `seconds` pass.
  /// Throws unless a resume from the remote would then find the folder's checkpoints.
  void flush(double seconds);

 private:
  void work(const std::stop_token& stop);
  /// Does one upload or deletion, and returns false if there was none to do. Throws on failure.
  bool advance(const std::stop_token& stop);
  /// Tells this run's checkpoints on the remote from any others, by their checksums. Throws if the
  /// remote is another run's.
  void survey(const std::stop_token& stop);
  /// Throws if a resume would take a foreign checkpoint for one of these, or for a later one.
  void require_no_rival(const std::vector<fs::path>& local) const;
  void upload(const std::string& name, const std::stop_token& stop);
  void remove(const std::string& name, bool marker_only, const std::stop_token& stop) const;

  std::string remote_;
  std::string run_id_;
  fs::path folder_;
  fs::path scratch_;

  // The thread's own.
  std::optional<std::set<std::string>> foreign_;  ///< found on the remote, and never touched
  std::set<std::string> known_;  ///< the checksum files of what the run had at its start
  std::set<std::string> own_;
  std::map<std::string, std::string> uploaded_;  ///< each one's checksum file

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool dirty_ = true;
  bool busy_ = false;
  bool flushing_ = false;
  int failures_ = 0;
  std::string last_failure_;
  std::jthread thread_;
};

}  // namespace shardvox::checkpoint
