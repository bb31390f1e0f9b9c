#include "engine/comm/signals.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

namespace shardvox::comm::signals {
namespace {

std::atomic<int> requested = 0;
std::atomic<const Activity*> crash_activity = nullptr;
std::array<char, 300> crash_subject{};

void on_crash(int signal) {
  if (const Activity* activity = crash_activity.exchange(nullptr)) {
    const auto part = [](const char* text) {
      return iovec{const_cast<char*>(text), std::strlen(text)};
    };
    const std::array parts{part("error: "),
                           part(crash_subject.data()),
                           part(" crashed with SIG"),
                           part(sigabbrev_np(signal)),
                           part(" while "),
                           part(activity->raw_text()),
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

int stop_request() {
  return requested;
}

void report_crashes(const std::string& who, const Activity* activity) {
  crash_subject.at(who.copy(crash_subject.data(), crash_subject.size() - 1)) = '\0';
  crash_activity = activity;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    install(signal, on_crash, SA_RESETHAND);
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit becomes a write error that names the file
}

}  // namespace shardvox::comm::signals
