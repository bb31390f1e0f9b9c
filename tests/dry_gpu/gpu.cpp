#include "tests/dry_gpu/gpu.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "tests/dry_gpu/arithmetic.h"

namespace dry_gpu {
namespace {

struct Step {
  std::int64_t launches = 0;
  double flop = 0;
  double started = 0;  ///< in the thread's CPU seconds
};

thread_local Step step;

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

void append_to_ranks_file(std::string_view name, const std::string& line) {
  const std::string rank = Options::text("OMPI_COMM_WORLD_RANK", "0");
  std::ofstream(options().folder / fmt::format("{}-{}.jsonl", name, rank), std::ios::app)
      << line << '\n';
}

void write_totals() {
  append_to_ranks_file(
      "totals",
      fmt::format(R"({{"launches": {}, "waits": {}, "narrow_sums": {}, "communicators": {}, )"
                  R"("host_seconds": {}}})",
                  gpu().launches.load(), gpu().host_waits.load(), gpu().narrow_sums.load(),
                  gpu().communicators.load(), thread_seconds()));
}

/// The accesses that can race. Pageable memory cannot: the host waits while it is copied.
std::vector<Access> checked_accesses(const Launch& launch, const Memory& memory) {
  std::vector<Access> tracked;
  for (const Access& access : launch.accesses) {
    if (access.bytes == 0) continue;
    const Place place = memory.place_of(access.start);
    if (access.start == nullptr || (place != Place::device && !launch.takes_host_memory))
      fault(fmt::format("{} was given a host pointer where a device pointer belongs", launch.name));
    if (place == Place::pageable) continue;
    if (!memory.holds(access.start, access.bytes))
      fault(fmt::format("{} goes past the end of an allocation", launch.name));
    tracked.push_back(access);
  }
  return tracked;
}

void compute(const Launch& launch) {
  OpenOperators& open = open_operators();
  if (!open.uncomputed.empty()) return;
  if (launch.compute) return launch.compute();
  if (open.depth == 0) fault(fmt::format("nothing computes {}", launch.name));
  open.uncomputed = launch.name;
}

}  // namespace

void fault(const std::string& message) {
  fmt::print(stderr, "dry GPU: {}\n", message);
  _exit(kFaultStatus);
}

Gpu& gpu() {
  static Gpu& state = *new Gpu;  // never destroyed: CUDA is called as a process exits
  return state;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

void use_device(std::string_view call) {
  int opened = -1;
  if (gpu().opened.compare_exchange_strong(opened, current_device())) {
    std::at_quick_exit(write_totals);
    if (options().computes) arithmetic();  // before any operator runs
    return;
  }
  if (opened != current_device())
    fault(fmt::format("a wrong device: {} uses GPU {}, and this process has opened GPU {}", call,
                      current_device(), opened));
}

bool submit(const Launch& launch) {
  use_device(launch.name);
  const std::int64_t number = ++gpu().launches;
  while (number == options().block_launch || gpu().lost_peer) pause();
  step.launches += 1;
  step.flop += launch.flop;
  if (options().checks) {
    const std::scoped_lock lock(gpu().mutex);
    gpu().milliseconds[launch.stream] += kLaunchMilliseconds;
    const std::vector<Access> tracked = checked_accesses(launch, gpu().memory);
    if (const auto race = gpu().order.launch(launch.stream, launch.name, tracked)) fault(*race);
  }
  if (options().computes) compute(launch);
  return options().fail_launch == 0 || number < options().fail_launch;
}

}  // namespace dry_gpu

void dry_gpu_end_step() {
  using dry_gpu::step;
  const std::string line =
      fmt::format(R"({{"launches": {}, "flop": {}, "host_seconds": {}}})", step.launches, step.flop,
                  dry_gpu::thread_seconds() - step.started);
  dry_gpu::append_to_ranks_file("steps", line);
  step = {.started = dry_gpu::thread_seconds()};
}
