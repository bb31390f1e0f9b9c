#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/trace.h"
#include "engine/device/thread_stream.h"

namespace shardvox::comm {

class Transfers;
class Watchdog;

/// This process as one of the ranks that the launcher started. A process has one Job, which
/// owns MPI and the one thread that calls it. With no launcher it is a job of one rank.
class Job {
 public:
  Job();
  /// All ranks must get here.
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(hosts_.size()); }
  bool leads() const { return rank_ == 0; }
  const std::vector<std::string>& hosts() const { return hosts_; }
  int local_rank() const;
  int local_size() const;
  /// A rank's name in messages, such as "rank 1 on node7".
  std::string name(int rank) const;

  Trace& trace() { return trace_; }
  void set_timeout(double seconds);
  /// The watchdog calls `probe` many times a second, on its own thread, and ends the job if that
  /// returns a cause of failure. It must not block. An empty function removes it.
  void watch(std::function<std::string()> probe);
  /// A sentence on what holds the memory, for the message if that runs out.
  void set_memory_use(std::string text) { memory_use_ = std::move(text); }
  /// A sentence on what would free memory, in the program's own keys, for the message if it runs
  /// out.
  void set_memory_advice(std::string text) { memory_advice_ = std::move(text); }
  double seconds() const { return seconds_since(started_); }

  // Small exchanges between hosts' memories. All ranks must call, and each blocks for as long as
  // the others are alive and making progress.
  std::vector<std::string> all_gather(const std::string& text);
  /// Gathers each rank's text on rank 0 alone.
  std::vector<std::string> to_leader(const std::string& text);
  /// Reductions over all ranks. These and the calls below take a time that grows with their
  /// logarithm.
  std::vector<int64_t> sum(std::vector<int64_t> values);
  int64_t max(int64_t value);
  int64_t min(int64_t value) { return -max(-value); }
  /// Rank 0 calls `produce`, and every rank returns its result.
  std::string from_leader(const std::function<std::string()>& produce);
  /// Rank 0 calls `decide`, and every rank returns its answer.
  bool leader_decides(const std::function<bool()>& decide);
  /// Whether every rank gave true.
  bool all_agree(bool own);
  /// Whether a signal has asked any rank to stop.
  bool any_asked_to_stop();
  void barrier() { max(0); }

  /// Rank 0 calls `body`, and then the others, who take the small files that it read from its
  /// memory. `body` must make no exchange between ranks.
  void leader_first(const std::function<void()>& body);
  /// Calls `body` through leader_first() if there are several hosts. On one, all call it at once,
  /// and share its page cache.
  void read_once(const std::function<void()>& body);

  /// Runs `body` and returns its exit status. If it throws on any rank, the whole job ends with one
  /// message: status 2 for an InputError, and 1 for anything else. Calls may nest, so that the job
  /// ends before the stack unwinds past something that would wait for the other ranks.
  int run(const std::function<int()>& body);

  /// Ends the whole job with this status and, if no other rank was sooner, this message.
  [[noreturn]] void abort(int status, const std::string& message);

  /// Throws InputError on a rank whose `facts` differ from rank 0's. All ranks must call.
  void require_same(const std::map<std::string, std::string>& facts);

  /// The MPI thread.
  device::ThreadStream& stream() { return stream_; }
  /// For tasks on the MPI thread: returns once the transfers are complete. If `bounded`, the job
  /// ends when they outlast the timeout.
  void complete(Transfers& transfers, bool bounded);

 private:
  void start();
  [[noreturn]] void fail();
  void call(const std::function<void()>& task);
  /// On the MPI thread. Without `to_all`, the other ranks than 0 get nothing.
  std::vector<std::string> exchange(const std::string& text, int ranks, bool to_all);
  /// Has the MPI thread start some transfers, and waits for them. One rank does nothing.
  void transfer(const std::function<void(Transfers&)>& start);

  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  int rank_ = 0;
  std::vector<std::string> hosts_;
  bool uses_mpi_ = false;
  std::string memory_use_;
  std::string memory_advice_;
  Trace trace_;
  std::unique_ptr<Watchdog> watchdog_;
  bool watching_ = false;  ///< the MPI thread's
  device::ThreadStream stream_;
};

}  // namespace shardvox::comm
