#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace shardvox::comm {

/// Ends the whole job, with one message, when any rank fails, stalls or falls silent.
///
/// Each rank watches its own heartbeat, and sends the next rank a ping with its activity.
/// Failures go to rank 0, which prints the first and tells every rank to exit; a rank that gets no
/// answer prints its own. All methods but fail() and the setters belong to the MPI thread.
class Watchdog {
 public:
  /// `names` are "rank 1 on host". All ranks must call.
  Watchdog(int rank, std::vector<std::string> names);

  void set_timeout(double seconds) { timeout_ = seconds; }

  /// See Job::watch().
  void set_probe(std::function<std::string()> probe);

  /// `waiting`: the main thread is blocked on other ranks, so its standstill is not its fault.
  void poll(bool waiting);

  /// Seconds that this process has been running; time spent suspended does not count.
  double now() const { return now_; }
  /// Fails the job if a transfer that began at `since` has taken too long.
  void check_transfer(double since, int peer);

  /// Ends the job. Any thread but the MPI thread may call it.
  [[noreturn]] void fail(int status, const std::string& message);

  /// Stops the pings. All ranks must call.
  void close();

 private:
  struct Failure {
    int status;
    std::string message;
  };

  void ask_probe();
  void ping();
  /// Handles one waiting message, if there is one.
  bool receive();
  [[noreturn]] void conclude(const Failure& failure);
  [[noreturn]] void print_and_exit(const Failure& failure);
  void print_once(const Failure& failure);
  int size() const { return static_cast<int>(names_.size()); }
  const std::string& watched() const { return names_.at((rank_ + size() - 1) % size()); }

  int rank_;
  std::vector<std::string> names_;
  MPI_Comm channel_ = MPI_COMM_NULL;
  std::atomic<double> timeout_ = 900;

  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
  double now_ = 0;
  double progressed_ = 0;
  std::uint64_t heartbeats_ = 0;

  double sent_ = 0;
  std::string ping_;
  MPI_Request sending_ = MPI_REQUEST_NULL;
  double heard_ = 0;
  std::string watched_activity_ = "starting";
  bool watched_closed_ = false;
  bool loss_reported_ = false;

  std::mutex mutex_;
  std::optional<Failure> failure_;
  std::function<std::string()> probe_;
  std::once_flag printed_;
};

}  // namespace shardvox::comm
