#include "engine/comm/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/trace.h"
#include "engine/comm/signals.h"

namespace shardvox::comm {
namespace {

enum Tag : std::uint8_t { kPing, kClosed, kFailure, kExit };

// In seconds.
constexpr double kPollPeriod = 0.01;
constexpr double kPingPeriod = 0.1;
constexpr double kLongestCountedGap = 1;      // a suspended job must not time out when it wakes
constexpr double kSilenceOfKilledRank = 0.8;  // mpirun terminates the others a second after a kill
constexpr double kLeaderSendsFor = 0.3;
constexpr double kMostWaitForLeader = 3;
// mpirun needs up to 4 s to end a job: 2 s for the ranks on its host, then 2 s for the others.
constexpr double kLeastLauncherGrace = 5;
constexpr double kMostLauncherGrace = 20;
constexpr std::chrono::seconds kWaitForMpiThread{10};

// Shares of the timeout. What is left is for ending the job, and a rank that only waits speaks
// last, since it knows least.
constexpr double kStallShare = 0.6;
constexpr double kTransferShare = 0.7;
constexpr double kWaitForLeaderShare = 0.05;
constexpr double kLauncherGraceShare = 0.25;

MPI_Request send(const std::string& text, int to, Tag tag, MPI_Comm channel) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(text.data(), static_cast<int>(text.size()), MPI_CHAR, to, tag, channel, &request);
  return request;
}

void nap() {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

Watchdog::Watchdog(int rank, std::vector<std::string> names)
    : rank_(rank), names_(std::move(names)) {
  if (size() == 1) return;
  MPI_Comm_dup(MPI_COMM_WORLD, &channel_);
  MPI_Comm_set_errhandler(channel_, MPI_ERRORS_RETURN);
}

void Watchdog::poll(bool waiting) {
  const double elapsed = seconds_since(polled_);
  if (waiting) progressed_ = now_;
  if (elapsed < kPollPeriod) return;
  polled_ = std::chrono::steady_clock::now();
  now_ += std::min(elapsed, kLongestCountedGap);

  std::unique_lock lock(mutex_);
  const std::optional<Failure> failure = failure_;
  lock.unlock();
  if (failure) conclude(*failure);
  ask_probe();

  const auto heartbeats = heartbeat_count();
  if (heartbeats != heartbeats_) progressed_ = now_;
  heartbeats_ = heartbeats;
  if (now_ - progressed_ > timeout_ * kStallShare) {
    conclude({EXIT_FAILURE,
              fmt::format("{} made no progress for {:.0f} s while {}. If that is normal, raise "
                          "train.timeout_seconds",
                          names_.at(rank_), now_ - progressed_, current_activity())});
  }
  if (size() == 1) return;

  ping();
  while (receive()) {
  }
  const double silence = watched_closed_ ? 0 : now_ - heard_;
  if (silence > timeout_ * kStallShare) {
    conclude({EXIT_FAILURE, fmt::format("{} stopped answering {:.0f} s ago, while {}", watched(),
                                        silence, watched_activity_)});
  }
  if (signals::stop_request() == SIGTERM && silence > kSilenceOfKilledRank && !loss_reported_) {
    loss_reported_ = true;
    log::write(
        log::Level::error,
        fmt::format("{} was lost while {}. If the system killed it, it may have run out of memory",
                    watched(), watched_activity_));
  }
}

void Watchdog::set_probe(std::function<std::string()> probe) {
  const std::scoped_lock lock(mutex_);
  probe_ = std::move(probe);
}

void Watchdog::ask_probe() {
  std::unique_lock lock(mutex_);
  const std::string cause = probe_ ? probe_() : "";
  lock.unlock();
  if (cause.empty()) return;
  conclude({EXIT_FAILURE,
            fmt::format("{} failed while {}: {}", names_.at(rank_), current_activity(), cause)});
}

void Watchdog::check_transfer(double since, int peer) {
  if (now_ - since <= timeout_ * kTransferShare) return;
  conclude(
      {EXIT_FAILURE,
       fmt::format(
           "{} waited {:.0f} s for {} while {}. Check the network, or raise train.timeout_seconds",
           names_.at(rank_), now_ - since, peer < 0 ? "the other ranks" : names_.at(peer),
           current_activity())});
}

void Watchdog::ping() {
  int idle = 0;
  MPI_Test(&sending_, &idle, MPI_STATUS_IGNORE);
  if (idle == 0 || now_ - sent_ < kPingPeriod) return;
  sent_ = now_;
  ping_ = current_activity();
  sending_ = send(ping_, (rank_ + 1) % size(), kPing, channel_);
}

bool Watchdog::receive() {
  int found = 0;
  MPI_Status status{};
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel_, &found, &status);
  if (found == 0) return false;
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  std::string text(length, '\0');
  MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, status.MPI_TAG, channel_,
           MPI_STATUS_IGNORE);
  if (status.MPI_TAG == kExit) _exit(text.at(0));
  if (status.MPI_TAG == kFailure) conclude({text.at(0), text.substr(1)});
  watched_closed_ = status.MPI_TAG == kClosed;
  watched_activity_ = text;
  heard_ = now_;
  return true;
}

void Watchdog::conclude(const Failure& failure) {
  const std::string status(1, static_cast<char>(failure.status));
  const std::string report = status + failure.message;
  std::vector<MPI_Request> requests;
  if (rank_ == 0) {
    print_once(failure);
    for (int rank = 1; rank < size(); ++rank)
      requests.push_back(send(status, rank, kExit, channel_));
  } else {
    requests.push_back(send(report, 0, kFailure, channel_));
  }
  const auto start = std::chrono::steady_clock::now();
  const double patience =
      rank_ == 0 ? kLeaderSendsFor : std::min(kMostWaitForLeader, timeout_ * kWaitForLeaderShare);
  while (!requests.empty() && seconds_since(start) < patience) {
    int sent = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &sent, MPI_STATUSES_IGNORE);
    if (rank_ == 0 && sent != 0) break;
    if (rank_ == 0 || !receive()) nap();
  }
  print_and_exit(failure);
}

void Watchdog::fail(int status, const std::string& message) {
  const Failure failure{status, message};
  if (size() > 1) {
    std::unique_lock lock(mutex_);
    failure_ = failure;
    lock.unlock();
    std::this_thread::sleep_for(kWaitForMpiThread);  // which ends the job, unless it is stuck
  }
  print_and_exit(failure);
}

void Watchdog::print_once(const Failure& failure) {
  std::call_once(printed_, [&] { log::write(log::Level::error, failure.message); });
}

void Watchdog::print_and_exit(const Failure& failure) {
  print_once(failure);
  std::fflush(stdout);
  if (size() > 1)
    signals::end_launcher_within(
        std::clamp(timeout_ * kLauncherGraceShare, kLeastLauncherGrace, kMostLauncherGrace));
  _exit(failure.status);  // destructors would wait for collectives that will never finish
}

void Watchdog::close() {
  if (size() == 1) return;
  const std::string nothing;
  std::vector requests{sending_, send(nothing, (rank_ + 1) % size(), kClosed, channel_)};
  for (int sent = 0; sent == 0 || !watched_closed_;) {
    MPI_Testall(2, requests.data(), &sent, MPI_STATUSES_IGNORE);
    if (!receive()) nap();
  }
  MPI_Comm_free(&channel_);
}

}  // namespace shardvox::comm
