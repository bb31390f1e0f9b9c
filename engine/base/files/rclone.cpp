#include "engine/base/files/rclone.h"

#include "engine/base/error.h"

namespace shardvox {

void check_remote_name(const std::string& key, const std::string& remote) {
  const std::size_t colon = remote.find(':', 1);
  if (colon == std::string::npos || remote.find_first_of(",=/") < colon ||
      remote.find("://") == colon) {
    throw InputError(
        "{} must be an rclone remote such as store:bucket/folder, with no parameters. Define the "
        "remote with `rclone config` or with RCLONE_CONFIG_* variables",
        key);
  }
}

void check_remote(const std::string& key, const std::string& remote) {
  check_remote_name(key, remote);
  if (rclone({"version"}, {}).status == ProcessResult::kNotInstalled)
    throw InputError("{} needs the rclone program on PATH; install it", key);
}

std::string remote_child(const std::string& remote, const std::string& name) {
  return remote + (remote.ends_with('/') || remote.ends_with(':') ? "" : "/") + name;
}

RcloneResult rclone(const std::vector<std::string>& command, const std::vector<std::string>& paths,
                    const std::stop_token& stop) {
  std::vector<std::string> words{"rclone"};
  words.insert(words.end(), command.begin(), command.end());
  // Callers retry on their own terms, so rclone gives up early.
  words.insert(words.end(), {"--retries=1", "--low-level-retries=3", "--contimeout=20s",
                             "--timeout=120s", "--ask-password=false", "--"});
  words.insert(words.end(), paths.begin(), paths.end());
  return {run_process(std::move(words), {.stop = stop})};
}

}  // namespace shardvox
