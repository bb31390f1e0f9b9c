#include "workflows/setup/stored_run.h"

#include <future>
#include <ranges>
#include <sstream>

#include "engine/base/await.h"
#include "engine/base/files/rclone.h"
#include "engine/base/heartbeat.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/upgrade.h"

namespace shardvox::asr {
namespace {

std::string file_in_mirror(const std::string& mirror, const char* name) {
  const RcloneResult listed =
      rclone({"lsf", "--recursive", "--files-only", "--max-depth=2"}, {mirror});
  fs::path newest;
  std::istringstream lines(listed.output);
  for (std::string line; std::getline(lines, line);) {
    const fs::path file(line);
    const bool marks_complete = file.filename() == checkpoint::kChecksumFile;
    if (marks_complete && checkpoint::step_of(file.parent_path()) > checkpoint::step_of(newest))
      newest = file.parent_path();
  }
  return newest.empty() ? "" : rclone({"cat"}, {remote_child(mirror, newest / name)}).output;
}

/// The folder of the checkpoint to resume from; empty if this host has none.
fs::path local_checkpoint(const train::Config& config) {
  const fs::path& named = config.checkpoint.resume_from;
  const std::vector<fs::path> folders = checkpoint::list(config.output_dir / "checkpoints");
  for (const fs::path& folder : folders | std::views::reverse) {
    try {
      const JsonObject index = JsonObject::read(folder / checkpoint::kIndexFile);
      JsonObject::read(folder / checkpoint::kModelFile);
      const bool is_past_the_named = index.get<std::string>("resumed_from", "") == named;
      return named.empty() || is_past_the_named ? folder : named;
    } catch (const InputError&) {
      continue;
    }
  }
  return named;
}

std::string read_file_of_run(const train::Config& config, const char* name) {
  if (const fs::path folder = local_checkpoint(config); !folder.empty())
    return fs::is_regular_file(folder / name) ? read_file(folder / name) : "";
  const std::string& mirror = config.checkpoint.mirror;
  if (mirror.empty()) return "";
  check_remote("checkpoint.mirror", mirror);
  heartbeat("looking for checkpoints in the mirror");
  return await_with_heartbeats(std::async(std::launch::async, file_in_mirror, mirror, name));
}

}  // namespace

std::string file_of_run(const train::Config& config, const char* name, comm::Job& job) {
  return job.from_leader([&] { return read_file_of_run(config, name); });
}

Json json_of_run(const train::Config& config, const char* name, comm::Job& job) {
  const Json content =
      Json::parse(file_of_run(config, name, job), nullptr, /*allow_exceptions=*/false);
  return content.is_object() ? content : Json::object();
}

Json index_of_run(const train::Config& config, comm::Job& job) {
  return checkpoint::upgrade_index(json_of_run(config, checkpoint::kIndexFile, job));
}

}  // namespace shardvox::asr
