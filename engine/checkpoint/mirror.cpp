#include "engine/checkpoint/mirror.h"

#include <future>
#include <ranges>
#include <sstream>

#include "engine/base/await.h"
#include "engine/base/files/rclone.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/trace.h"
#include "engine/checkpoint/checkpoint.h"

namespace shardvox::checkpoint {
namespace {

constexpr int kAttempts = 3;
constexpr const char* kMetricsFile = "metrics.jsonl";

void require(const RcloneResult& result) {
  if (!result.ok()) throw std::runtime_error(result.complaint);
}

/// The checksums go up last, so they mark a complete checkpoint.
std::set<std::string> list_complete(const std::string& remote, const std::stop_token& stop) {
  const RcloneResult result =
      rclone({"lsf", "--recursive", "--files-only", "--max-depth=2"}, {remote}, stop);
  if (!result.not_found()) require(result);
  std::set<std::string> names;
  std::istringstream lines(result.output);
  for (std::string line; std::getline(lines, line);) {
    const fs::path path(line);
    if (path.filename() == kChecksumFile && step_of(path.parent_path()))
      names.insert(path.parent_path());
  }
  return names;
}

std::string checksums_of(const fs::path& folder) {
  return fs::exists(folder / kChecksumFile) ? read_file(folder / kChecksumFile) : "";
}

template <class Call>
auto with_retries(const Call& call) {
  for (int attempt = 1;; ++attempt) {
    try {
      return call();
    } catch (const std::runtime_error&) {
      if (attempt == kAttempts) throw;
    }
    std::this_thread::sleep_for(std::chrono::seconds(attempt * attempt));
  }
}

/// Without the index's line, which is the first, and changes when the step has been validated.
std::string identity_in(const std::string& checksums) {
  return checksums.substr(checksums.find('\n') + 1);
}

}  // namespace

void Mirror::restore(const std::string& remote, const fs::path& folder, const fs::path& scratch) {
  auto done = std::async(std::launch::async, [&] {
    std::set<std::string> names;
    try {
      names = with_retries([&] { return list_complete(remote, {}); });
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format(
          "cannot look for checkpoints in {}: {}. Starting again could lose a run that is there, "
          "so put that right, or leave out checkpoint.mirror",
          remote, error.what()));
    }
    if (names.empty()) return;
    const fs::path staged = scratch / "restored";
    for (const std::string& name : names) {
      log::info("fetching {} from {}", name, remote);
      with_retries([&] { require(rclone({"copy"}, {remote_child(remote, name), staged / name})); });
    }
    if (const fs::path metrics = folder.parent_path() / kMetricsFile; !fs::exists(metrics))
      rclone({"copyto"}, {remote_child(remote, kMetricsFile), metrics});  // a resume needs none
    // The newest first, which is the one to go on from if a kill comes between them.
    for (const std::string& name : names | std::views::reverse)
      publish_folder(staged / name, folder / name);
  });
  await_with_heartbeats(std::move(done));
}

Mirror::Mirror(std::string remote, std::string run_id, fs::path folder, fs::path scratch,
               const std::vector<fs::path>& former)
    : remote_(std::move(remote)),
      run_id_(std::move(run_id)),
      folder_(std::move(folder)),
      scratch_(std::move(scratch)) {
  for (const auto& folders : {list(folder_), former}) {
    for (const fs::path& each : folders) known_.insert(identity_in(checksums_of(each)));
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void Mirror::notify() {
  const std::scoped_lock lock(mutex_);
  dirty_ = true;
  changed_.notify_all();
}

void Mirror::flush(double seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  flushing_ = true;
  failures_ = 0;
  changed_.notify_all();
  while ((dirty_ || busy_) && failures_ < kAttempts && seconds_since(start) < seconds) {
    changed_.wait_for(lock, std::chrono::milliseconds(100));
    heartbeat();
  }
  if (!dirty_ && !busy_) return;
  throw std::runtime_error(fmt::format(
      "{} is not up to date: {}. The checkpoints in {} are complete, so keep them, and run the "
      "same command again",
      remote_, failures_ > 0 ? last_failure_ : "checkpoint.mirror_wait_seconds has passed",
      folder_.string()));
}

void Mirror::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return dirty_; }) && !stop.stop_requested()) {
    dirty_ = false;
    busy_ = true;
    lock.unlock();
    std::optional<std::string> failure;
    bool more = true;
    try {
      more = advance(stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    busy_ = false;
    dirty_ = dirty_ || more;
    failures_ = failure ? failures_ + 1 : 0;
    last_failure_ = failure.value_or("");
    changed_.notify_all();
    if (!failure || stop.stop_requested()) continue;
    const std::chrono::seconds pause(flushing_ ? 1 : 1 << std::min(failures_ - 1, 8));
    log::warn("cannot copy checkpoints to {}, trying again in {} s: {}", remote_, pause.count(),
              *failure);
    changed_.wait_for(lock, stop, pause,
                      [this, before = flushing_] { return flushing_ != before; });
  }
}

void Mirror::survey(const std::stop_token& stop) {
  std::set<std::string> foreign;
  for (const std::string& name : list_complete(remote_, stop)) {
    const RcloneResult sums =
        rclone({"cat"}, {remote_child(remote_, name + "/" + kChecksumFile)}, stop);
    require(sums);
    (known_.contains(identity_in(sums.output)) ? own_ : foreign).insert(name);
    uploaded_[name] = sums.output;
  }
  for (const std::string& name : foreign) {
    const RcloneResult index =
        rclone({"cat"}, {remote_child(remote_, name + "/" + kIndexFile)}, stop);
    require(index);
    const bool is_another_runs = Json::parse(index.output).value("run", run_id_) != run_id_;
    if (is_another_runs)
      throw std::runtime_error(
          fmt::format("it holds {} of another run. Give this run another checkpoint.mirror", name));
  }
  foreign_ = std::move(foreign);
}

void Mirror::require_no_rival(const std::vector<fs::path>& local) const {
  if (local.empty()) return;
  const auto is_rival = [&](const std::string& name) {
    return step_of(name) > step_of(local.back().filename()) ||
           std::ranges::count(local, folder_ / name) > 0;
  };
  if (std::ranges::any_of(*foreign_, is_rival))
    throw std::runtime_error(fmt::format(
        "it holds checkpoints that this run does not have, and that stay as they are: {}. Give "
        "this run another checkpoint.mirror",
        list_some({foreign_->begin(), foreign_->end()})));
}

void Mirror::remove(const std::string& name, bool marker_only, const std::stop_token& stop) const {
  using Words = std::vector<std::string>;
  const RcloneResult result = rclone(
      marker_only ? Words{"delete", "--include", kChecksumFile} : Words{"delete", "--rmdirs"},
      {remote_child(remote_, name)}, stop);
  if (!result.not_found()) require(result);
}

bool Mirror::advance(const std::stop_token& stop) {
  if (!foreign_) survey(stop);
  const std::vector<fs::path> local = list_lasting(folder_);
  for (const fs::path& folder : local | std::views::reverse) {
    const std::string name = folder.filename();
    if (foreign_->contains(name) || uploaded_[name] == checksums_of(folder)) continue;
    upload(name, stop);
    return true;
  }
  require_no_rival(local);
  // Only with all of the folder safe on the remote does anything there go.
  const auto gone = std::ranges::find_if(own_, [&](const std::string& name) {
    return std::ranges::count(local, folder_ / name) == 0;
  });
  if (gone == own_.end() || local.empty()) return false;
  remove(*gone, /*marker_only=*/true, stop);
  remove(*gone, /*marker_only=*/false, stop);
  uploaded_.erase(*gone);
  own_.erase(gone);
  return true;
}

void Mirror::upload(const std::string& name, const std::stop_token& stop) {
  // Links keep the files alive if training prunes the checkpoint meanwhile.
  const fs::path links = scratch_ / "upload";
  fs::remove_all(links);
  std::error_code no_links;
  fs::copy(folder_ / name, links, fs::copy_options::recursive | fs::copy_options::create_hard_links,
           no_links);
  const fs::path from = no_links ? folder_ / name : links;
  const std::string to = remote_child(remote_, name);
  if (!own_.insert(name).second) remove(name, /*marker_only=*/true, stop);
  if (const fs::path metrics = folder_.parent_path() / kMetricsFile;
      foreign_->empty() && fs::exists(metrics)) {
    // rclone refuses a file that grows while it reads.
    fs::copy_file(metrics, scratch_ / kMetricsFile, fs::copy_options::overwrite_existing);
    require(
        rclone({"copyto"}, {scratch_ / kMetricsFile, remote_child(remote_, kMetricsFile)}, stop));
  }
  require(rclone({"copy", "--exclude", kChecksumFile}, {from, to}, stop));
  require(rclone({"copyto"}, {from / kChecksumFile, remote_child(to, kChecksumFile)}, stop));
  uploaded_[name] = checksums_of(from);
  fs::remove_all(links);
}

}  // namespace shardvox::checkpoint
