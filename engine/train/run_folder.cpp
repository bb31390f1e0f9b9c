#include "engine/train/run_folder.h"

#include <fstream>
#include <random>
#include <regex>

#include "engine/base/error.h"
#include "engine/base/heartbeat.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/set_aside.h"

namespace shardvox::train {
namespace {

constexpr const char* kScratch = ".scratch";
constexpr const char* kConfigFile = "config.toml";
constexpr const char* kResolvedFile = "resolved.toml";
constexpr std::chrono::seconds kPatience{5};

/// A network file system may take a moment to show a new name.
bool appears(const fs::path& path) {
  constexpr std::chrono::milliseconds kRetryPeriod{100};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    std::error_code error;
    const fs::directory_iterator refresh(path.parent_path(), error);
    if (fs::exists(path, error)) return true;
    heartbeat();
    std::this_thread::sleep_for(kRetryPeriod);
  }
  return false;
}

bool starts_with_text(const fs::path& path, std::string_view start) {
  std::string head(start.size(), '\0');
  std::ifstream(path).read(head.data(), std::ssize(head));
  return head == start;
}

/// By its checkpoints or, if it was killed before the first, by its metrics and resolved config.
bool holds_earlier_run(const fs::path& folder) {
  const auto has_index = [](const fs::path& each) {
    return fs::exists(each / checkpoint::kIndexFile);
  };
  if (std::ranges::any_of(checkpoint::list(folder / "checkpoints"), has_index)) return true;
  return fs::exists(folder / RunFolder::kMetricsFile) &&
         fs::is_regular_file(folder / kConfigFile) &&
         read_file(folder / kConfigFile).find("\nmirror_wait_seconds = ") != std::string::npos;
}

bool is_among(const fs::path& file, const std::vector<fs::path>& files) {
  std::error_code absent;
  return std::ranges::any_of(
      files, [&](const fs::path& each) { return fs::equivalent(file, each, absent); });
}

}  // namespace

RunFolder::RunFolder(const Config& config, Task::Files task_files, comm::Job& job)
    : config_(config), task_files_(std::move(task_files)), job_(job), gate_(config.overwrite) {
  heartbeat("opening output_dir");
  scratch_ = job.from_leader([this] {
    lock();
    claim_files();
    clear_scratch();
    // Each job has its own name, in case a rank of a killed job is still writing.
    const fs::path own = config_.output_dir / kScratch /
                         fmt::format("{}-{:08x}", std::time(nullptr), std::random_device()());
    fs::create_directories(own);
    return own.string();
  });
  if (!appears(scratch_)) {
    throw InputError(
        "{} does not see the files that {} writes in output_dir ({}). Put it on a file system that "
        "all hosts share",
        job.name(job.rank()), job.name(0), config.output_dir.string());
  }
  job.barrier();
}

RunFolder::~RunFolder() {
  if (job_.leads()) clear_scratch();
}

void RunFolder::lock() {
  const fs::path& path = config_.output_dir;
  try {
    fs::create_directories(path);
    // The system drops this lock when its holder dies, which a job just killed may not have yet.
    lock_.emplace(path / ".lock", kPatience);
  } catch (const std::system_error& error) {
    throw InputError("cannot write in output_dir ({}): {}", path.string(), error.code().message());
  }
  if (lock_->state() == FileLock::State::busy)
    throw InputError("another job is using output_dir ({}). Wait for it, or choose another folder",
                     path.string());
}

void RunFolder::claim_files() {
  const fs::path& path = config_.output_dir;
  gate_.protect(config_.inputs);
  files_.emplace(gate_, Output{"output_dir", path, "train"});
  if (!files_->is_own() && holds_earlier_run(path)) adopt_files();
  if (!files_->is_own()) {
    check_results();
    if (!is_among(path / kConfigFile, config_.inputs)) files_->check_file(kConfigFile);
    files_->check_file(kMetricsFile);
    for (const std::string& name : task_files_.logs) files_->check_file(name);
  }
  files_->claim_log(kMetricsFile);
  for (const std::string& name : task_files_.logs) files_->claim_log(name);
}

void RunFolder::adopt_files() {
  const fs::path& path = config_.output_dir;
  std::vector<std::string> replaced{kConfigFile};
  for (const auto& [name, content] : task_files_.fixed) replaced.push_back(name);
  for (const std::string& name : replaced) {
    if (fs::is_regular_file(path / name)) checkpoint::keep_copy_aside(path / name);
  }
  if (starts_with_text(config_.trace, "{\"traceEvents\":["))
    FileReceipt{trace().writer_id(), checksum_of(config_.trace)}.attach(
        config_.trace, without_links(config_.trace));
  files_->adopt();
}

bool RunFolder::has_adopted_final() const {
  const fs::path folder = config_.output_dir / kFinal;
  const auto lies_in_it = [&](const fs::path& input) { return lies_in(input, folder); };
  return files_->is_adopted() && fs::is_directory(folder) && !FolderReceipt::read(folder) &&
         std::ranges::none_of(config_.inputs, lies_in_it);
}

void RunFolder::write_final(const OutputFolder::Fill& fill) {
  if (has_adopted_final()) checkpoint::move_aside(config_.output_dir / kFinal);
  final_folder().write(fill);
}

void RunFolder::clear_scratch() const {
  static const std::regex name_of_a_job("[0-9]+-[0-9a-f]{8}");
  const fs::path scratch = config_.output_dir / kScratch;
  std::error_code still_in_use;
  const std::vector<fs::path> entries(fs::directory_iterator(scratch, still_in_use), {});
  for (const fs::path& entry : entries) {
    if (std::regex_match(entry.filename().string(), name_of_a_job))
      fs::remove_all(entry, still_in_use);
  }
  if (fs::is_directory(fs::symlink_status(scratch, still_in_use)))
    fs::remove(scratch, still_in_use);
}

void RunFolder::check_results() {
  if (!has_adopted_final()) final_folder().check();
  files_->check_file(kSummaryFile);
  for (const auto& [name, content] : task_files_.fixed) files_->check_file(name);
  if (!config_.trace.empty()) gate_.check_file(trace());
}

void RunFolder::write_config(const std::string& text) {
  if (!files_->obstacle(kConfigFile).empty()) {
    if (!is_among(config_.output_dir / kResolvedFile, config_.inputs))
      files_->write_file(kResolvedFile, text);
    return;
  }
  files_->write_file(kConfigFile, text);
  if (files_->obstacle(kResolvedFile).empty()) files_->remove_file(kResolvedFile);
}

void RunFolder::write_trace(const std::string& text) {
  fs::create_directories(config_.trace.parent_path());
  gate_.write_file(trace(), text);
}

}  // namespace shardvox::train
