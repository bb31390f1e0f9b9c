#include "engine/base/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>

namespace shardvox {
namespace {

/// A file in memory. Unlike a pipe, it never blocks the program that writes to it.
class Capture {
 public:
  Capture() : descriptor_(memfd_create("output", MFD_CLOEXEC)) {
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

int wait_for(pid_t child, const std::stop_token& stop) {
  int status = 0;
  while (waitpid(child, &status, stop.stop_possible() ? WNOHANG : 0) != child) {
    if (errno == ECHILD) return 1;
    if (stop.stop_requested()) kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace

ProcessResult run_process(std::vector<std::string> words, const ProcessOptions& options) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const Capture output;
  const Capture errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(
      &actions, options.output != nullptr ? options.output->descriptor() : output.descriptor(),
      STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // MPI's sockets
  if (!options.folder.empty())
    posix_spawn_file_actions_addchdir_np(&actions, options.folder.c_str());
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    return {ProcessResult::kNotInstalled, "",
            fmt::format("cannot start {}: {}", words[0], std::generic_category().message(failure))};

  errno = 0;
  const int status = wait_for(child, options.stop);
  std::string complaint = errors.text();
  complaint.erase(complaint.find_last_not_of(" \n") + 1);
  complaint.erase(0, complaint.rfind('\n') + 1);
  return {status, output.text(), complaint, errors.text()};
}

}  // namespace shardvox
