#include "engine/comm/job.h"

#include <unistd.h>

#include <c10/util/Exception.h>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "engine/base/files/shared_reads.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/comm/signals.h"
#include "engine/comm/transfers.h"
#include "engine/comm/watchdog.h"

namespace shardvox::comm {
namespace {

using Clock = std::chrono::steady_clock;

/// How many tasks the launcher says it started; 0 if it does not say.
int launched_tasks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name))
      return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return 0;
}

/// torchrun and the platforms' PyTorch jobs say so in variables of their own.
int pytorch_world_size() {
  const char* size = std::getenv("WORLD_SIZE");
  const bool has_rank = std::getenv("RANK") != nullptr || std::getenv("LOCAL_RANK") != nullptr;
  return size != nullptr && has_rank ? static_cast<int>(std::strtol(size, nullptr, 10)) : 0;
}

bool launcher_speaks_mpi() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

Job::Job()
    : stream_([this] {
        if (watching_) watchdog_->poll(false);
      }) {
  call([this] { start(); });
  signals::report_crashes(name(rank_));
  if (!leads()) log::set_level(log::Level::error);
}

void Job::start() {
  int ranks = 1;
  uses_mpi_ = launcher_speaks_mpi();
  if (uses_mpi_) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  }
  hosts_ = exchange(host_name(), ranks, /*to_all=*/true);
  std::vector<std::string> names(ranks);
  for (int rank = 0; rank < ranks; ++rank) names[rank] = name(rank);
  watchdog_ = std::make_unique<Watchdog>(rank_, std::move(names));
  watching_ = true;
}

Job::~Job() {
  heartbeat("finishing");
  barrier();
  alarm(60);  // nothing watches MPI's own shutdown
  call([this] {
    watching_ = false;
    watchdog_->close();
    if (uses_mpi_) MPI_Finalize();
  });
  alarm(0);
}

int Job::local_rank() const {
  return static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + rank_, hosts_[rank_]));
}

int Job::local_size() const {
  return static_cast<int>(std::ranges::count(hosts_, hosts_[rank_]));
}

std::string Job::name(int rank) const {
  return fmt::format("rank {} on {}", rank, hosts_.at(rank));
}

void Job::set_timeout(double seconds) {
  watchdog_->set_timeout(seconds);
}

void Job::watch(std::function<std::string()> probe) {
  watchdog_->set_probe(std::move(probe));
}

void Job::call(const std::function<void()>& task) {
  stream_.enqueue([&task](kernels::Stream) { task(); });
  stream_.record()->synchronize();
}

void Job::complete(Transfers& transfers, bool bounded) {
  const double since = watching_ ? watchdog_->now() : 0;
  auto moved = Clock::now();
  for (auto before = moved; !transfers.test(); before = Clock::now()) {
    // MPI moves data only inside its calls, so a slow call means that data is flowing.
    if (seconds_since(before) > 20e-6) moved = Clock::now();
    if (watching_) {
      watchdog_->poll(stream_.awaited());
      if (bounded) watchdog_->check_transfer(since, transfers.slowest_peer());
    }
    const double quiet = seconds_since(moved);
    if (quiet < 10e-6) continue;
    // Each wake-up costs compute a little, so they are rare until compute is waiting too.
    stream_.rest(std::chrono::microseconds(stream_.awaited() && quiet < 0.1 ? 20 : 1000));
  }
  if (watching_) watchdog_->poll(stream_.awaited());
}

std::vector<std::string> Job::exchange(const std::string& text, int ranks, bool to_all) {
  if (ranks == 1) return {text};
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(ranks);
  Transfers transfers;
  MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD, transfers.add());
  complete(transfers, false);

  std::vector<int> starts(ranks);
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  const int total = starts.back() + lengths.back();
  const bool receives = to_all || leads();
  std::string joined(receives ? total : 0, '\0');
  if (total > 0 && to_all) {
    MPI_Iallgatherv(text.data(), length, MPI_CHAR, joined.data(), lengths.data(), starts.data(),
                    MPI_CHAR, MPI_COMM_WORLD, transfers.add());
  } else if (total > 0) {
    MPI_Igatherv(text.data(), length, MPI_CHAR, joined.data(), lengths.data(), starts.data(),
                 MPI_CHAR, /*root=*/0, MPI_COMM_WORLD, transfers.add());
  }
  complete(transfers, false);
  std::vector<std::string> texts;
  for (int rank = 0; receives && rank < ranks; ++rank)
    texts.push_back(joined.substr(starts[rank], lengths[rank]));
  return texts;
}

void Job::transfer(const std::function<void(Transfers&)>& start) {
  call([&] {
    if (size() == 1) return;
    Transfers transfers;
    start(transfers);
    complete(transfers, false);
  });
}

std::vector<std::string> Job::all_gather(const std::string& text) {
  std::vector<std::string> texts;
  call([&] { texts = exchange(text, size(), /*to_all=*/true); });
  return texts;
}

std::vector<std::string> Job::to_leader(const std::string& text) {
  std::vector<std::string> texts;
  call([&] { texts = exchange(text, size(), /*to_all=*/false); });
  return texts;
}

std::vector<int64_t> Job::sum(std::vector<int64_t> values) {
  transfer([&](Transfers& transfers) {
    MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                   MPI_SUM, MPI_COMM_WORLD, transfers.add());
  });
  return values;
}

int64_t Job::max(int64_t value) {
  transfer([&](Transfers& transfers) {
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD, transfers.add());
  });
  return value;
}

std::string Job::from_leader(const std::function<std::string()>& produce) {
  std::string text = leads() ? produce() : "";
  text.resize(max(std::ssize(text)));
  if (text.empty()) return text;
  transfer([&](Transfers& transfers) {
    MPI_Ibcast(text.data(), static_cast<int>(text.size()), MPI_CHAR, /*root=*/0, MPI_COMM_WORLD,
               transfers.add());
  });
  return text;
}

bool Job::leader_decides(const std::function<bool()>& decide) {
  return all_agree(!leads() || decide());
}

bool Job::all_agree(bool own) {
  return min(own ? 1 : 0) == 1;
}

void Job::leader_first(const std::function<void()>& body) {
  const std::string record = from_leader([&] {
    const SharedReads reads;
    body();
    return reads.record();
  });
  if (leads()) return;
  const SharedReads reads(record);
  body();
}

void Job::read_once(const std::function<void()>& body) {
  if (local_size() == size()) return body();
  leader_first(body);
}

bool Job::any_asked_to_stop() {
  return !all_agree(signals::stop_request() == 0);
}

int Job::run(const std::function<int()>& body) {
  try {
    if (launched_tasks() > size()) {
      throw InputError(
          "the launcher started {} tasks, but MPI joined only {}. Use the mpirun of the MPI that "
          "Shardvox was built with, or `srun --mpi=pmix`",
          launched_tasks(), size());
    }
    if (!uses_mpi_ && pytorch_world_size() > 1) {
      throw InputError(
          "the launcher started {0} tasks, but MPI joined only 1. WORLD_SIZE is set as torchrun "
          "sets it; use `mpirun -n {0}` in its place, or unset it to run alone",
          pytorch_world_size());
    }
    return body();
  } catch (...) {
    fail();
  }
}

void Job::require_same(const std::map<std::string, std::string>& facts) {
  const Json own = Json::parse(dump_json(facts));
  const Json leader = Json::parse(from_leader([&] { return own.dump(); }));
  for (const Json* side : {&leader, &own}) {
    for (const auto& item : side->items()) {
      const std::string here = own.value(item.key(), "unset");
      const std::string there = leader.value(item.key(), "unset");
      if (here == there) continue;
      throw InputError(
          "{} differs between ranks: {} has {}, and {} has {}. Give every host the same program, "
          "config and data",
          item.key(), name(0), there, name(rank_), here);
    }
  }
  barrier();
}

void Job::abort(int status, const std::string& message) {
  watchdog_->fail(status, message);
}

void Job::fail() {
  const auto failed = [this](std::string_view cause) {
    return fmt::format("{} failed while {}: {}", name(rank_), current_activity(), cause);
  };
  const std::string on_memory = memory_use_ + (memory_use_.empty() ? "" : " ") + memory_advice_;
  try {
    throw;
  } catch (const InputError& error) {
    watchdog_->fail(2, error.what());
  } catch (const std::bad_alloc& error) {
    watchdog_->fail(1, failed(fmt::format("out of memory. {}. {}", error.what(), on_memory)));
  } catch (const c10::OutOfMemoryError& error) {
    const std::string_view what = error.what_without_backtrace();  // its own advice is for Python
    watchdog_->fail(
        1, failed(fmt::format("{} {}", what.substr(0, what.find(" If reserved but")), on_memory)));
  } catch (const std::exception& error) {
    const std::string_view what = error.what();  // LibTorch appends a stack trace
    watchdog_->fail(1, failed(what.substr(0, what.find("\nException raised from"))));
  }
}

}  // namespace shardvox::comm
