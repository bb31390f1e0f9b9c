#include "engine/comm/signals.h"

#include <sys/uio.h>
#include <unistd.h>

#include <poll.h>
#include <sys/syscall.h>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "engine/base/heartbeat.h"
#include "engine/base/launcher.h"

namespace shardvox::comm::signals {
namespace {

std::atomic<int> requested = 0;
std::atomic<const char*> interrupt_notice = "";
std::atomic<bool> has_crashed = false;
std::array<char, 300> crash_subject{};

void on_interrupt(int signal) {
  requested = signal;
  const char* notice = interrupt_notice;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, notice, std::strlen(notice));
}

void on_crash(int signal) {
  if (!has_crashed.exchange(true)) {
    const auto part = [](const char* text) {
      return iovec{const_cast<char*>(text), std::strlen(text)};
    };
    const std::array parts{part("error: "),
                           part(crash_subject.data()),
                           part(" crashed with SIG"),
                           part(sigabbrev_np(signal)),
                           part(" while "),
                           part(current_activity_unlocked()),
                           part("\n")};
    [[maybe_unused]] const ssize_t written = writev(STDERR_FILENO, parts.data(), parts.size());
  }
  raise(signal);
}

void install(int signal, void (*handler)(int), unsigned flags) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  sigaction(signal, &action, nullptr);
}

}  // namespace

void stop_on(int signal) {
  install(signal, [](int received) { requested = received; }, SA_RESTART);
}

void stop_on_interrupt(const char* notice) {
  interrupt_notice = notice;
  install(SIGINT, on_interrupt, SA_RESTART | SA_RESETHAND);
}

int stop_request() {
  return requested;
}

void end_launcher_within(double seconds) {
  if (!parent_is_mpirun()) return;
  const auto launcher = static_cast<int>(syscall(SYS_pidfd_open, getppid(), 0));
  if (launcher < 0 || _Fork() != 0) return;
  setsid();
  dup2(launcher, 0);
  close_range(1, ~0U, 0);  // mpirun would wait for these too
  pollfd ended{0, POLLIN, 0};
  if (poll(&ended, 1, static_cast<int>(seconds * 1000)) == 0)
    syscall(SYS_pidfd_send_signal, 0, SIGKILL, nullptr, 0);  // on SIGTERM it would wait too
  _exit(0);
}

void report_crashes(const std::string& who) {
  crash_subject.at(who.copy(crash_subject.data(), crash_subject.size() - 1)) = '\0';
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    install(signal, on_crash, SA_RESETHAND);
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit becomes a write error that names the file
}

}  // namespace shardvox::comm::signals
