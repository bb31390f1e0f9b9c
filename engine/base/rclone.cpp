#include "engine/base/rclone.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>

#include "engine/base/error.h"
#include "engine/base/file.h"

namespace shardvox {
namespace {

constexpr int kNotInstalled = 127;

/// A file in memory. Unlike a pipe, it never blocks the program that writes to it.
class Capture {
 public:
  Capture() : descriptor_(memfd_create("rclone", MFD_CLOEXEC)) {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
  }
  ~Capture() { close(descriptor_); }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  int descriptor() const { return descriptor_; }
  std::string text() const { return read_file(fmt::format("/proc/self/fd/{}", descriptor_)); }

 private:
  int descriptor_;
};

}  // namespace

void check_remote(const std::string& key, const std::string& remote) {
  const std::size_t colon = remote.find(':', 1);
  if (colon == std::string::npos || remote.find_first_of(",=/") < colon ||
      remote.find("://") == colon) {
    throw InputError(
        "{} must be an rclone remote such as store:bucket/folder, with no parameters. Define the "
        "remote with `rclone config` or with RCLONE_CONFIG_* variables",
        key);
  }
  if (rclone({"version"}, {}).status == kNotInstalled)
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
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const Capture output;
  const Capture errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // MPI's sockets
  pid_t child = 0;
  const int failure = posix_spawnp(&child, "rclone", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    return {kNotInstalled, "", "cannot start rclone: " + std::generic_category().message(failure)};

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stop.stop_requested()) kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  std::string complaint = errors.text();
  complaint.erase(complaint.find_last_not_of(" \n") + 1);
  complaint.erase(0, complaint.rfind('\n') + 1);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 1, output.text(), complaint};
}

}  // namespace shardvox
