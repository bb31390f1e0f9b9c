#include <ATen/Parallel.h>
#include <torch/headeronly/version.h>
#include <unistd.h>

#include <random>

#include "engine/base/log.h"
#include "engine/base/process.h"
#include "engine/comm/cores.h"
#include "engine/comm/runtime.h"
#include "engine/device/cuda.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

using Advice = std::vector<std::string>;

constexpr int64_t kElements = 1 << 23;
constexpr int kRepeats = 3;
constexpr double kSlowBytesPerSecond = 0.5e9;

/// "0-3,8".
std::string ranges(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

Json versions() {
  Json found{{"Shardvox", SHARDVOX_VERSION},
             {"LibTorch", TORCH_VERSION},
             {"MPI", comm::mpi_version()},
             {"NCCL", comm::nccl_version()}};
  for (const auto& [program, flag] : {std::pair{"ffmpeg", "-version"}, {"rclone", "version"}}) {
    const ProcessResult result = run_process({program, flag});
    found[program] =
        result.ok() ? result.output.substr(
                          0, std::min(result.output.find('\n'), result.output.find(" Copyright")))
                    : "not installed";
  }
  return found;
}

Json placement(comm::Runtime& runtime, Advice& advice) {
  comm::Job& job = runtime.job;
  const Json own{{"host", job.hosts()[job.rank()]},
                 {"device", runtime.device->name()},
                 {"memory_bytes", runtime.device->memory_limit_bytes()},
                 {"cpus", comm::allowed_cpus(0)},
                 {"threads", at::get_num_threads()}};
  Json ranks = Json::array();
  std::vector<std::vector<int>> on_this_host;
  for (const std::string& text : job.all_gather(dump_json(own))) {
    const Json& rank = ranks.emplace_back(Json::parse(text));
    if (rank.at("host") == own.at("host")) on_this_host.push_back(rank.at("cpus"));
  }
  const int used = comm::share_cores(comm::allowed_cpus(0), on_this_host, 0).used;
  const auto offered = std::ssize(comm::allowed_cpus(getppid()));
  if (used < job.local_size())
    advice.push_back(fmt::format(
        "{} ranks share {} cores on this host; start fewer ranks, or ask for more cores.",
        job.local_size(), used));
  if (used < offered)
    advice.push_back(fmt::format(
        "The ranks are bound to {} of this host's {} cores; give mpirun `--bind-to none`.", used,
        offered));
  std::string reason;
  if (device::cuda::count(reason) == 0)
    advice.push_back(fmt::format("Training will run on the CPU, since {}.", reason));
  return ranks;
}

/// It looks at the nearest folder that exists, and leaves nothing there.
bool is_shared(fs::path folder, comm::Job& job, Advice& advice) {
  while (!fs::exists(folder)) folder = folder.parent_path();
  const fs::path probe = job.from_leader([&]() -> std::string {
    const fs::path path = folder / fmt::format(".shardvox-doctor-{:08x}", std::random_device()());
    try {
      File(path, File::Mode::create).sync();
    } catch (const std::system_error& error) {
      advice.push_back(fmt::format("{} cannot be written ({}); choose another output_dir.",
                                   folder.string(), error.code().message()));
      return "";
    }
    return path;
  });
  // A network file system may take a moment to show a new name.
  for (int tries = 0; tries < 30 && !probe.empty() && !fs::exists(probe); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  std::vector<std::string> blind =
      job.all_gather(probe.empty() || fs::exists(probe) ? "" : job.name(job.rank()));
  std::erase(blind, "");
  if (job.leads()) fs::remove(probe);
  if (!blind.empty())
    advice.push_back(
        fmt::format("{} is not shared with {}; put output_dir on a file system that all hosts see.",
                    folder.string(), list_some(blind, 3)));
  return !probe.empty() && blind.empty();
}

/// The bytes that each rank sends in a second, and the time of a small all-reduce.
Json collectives(comm::Runtime& runtime, Advice& advice) {
  comm::Communicator& world = *runtime.communicator;
  if (world.size() == 1) return Json::object();
  const int64_t row = kElements / world.size();
  const at::Tensor all = at::zeros({kElements}, runtime.device->options(at::kFloat));
  const at::Tensor other = at::zeros_like(all);
  const at::Tensor few = at::zeros({16}, runtime.device->options(at::kDouble));
  world.stream().follow(runtime.device->compute());
  const auto seconds = [&](const std::function<void()>& collective) {
    double best = std::numeric_limits<double>::infinity();
    for (int repeat = 0; repeat <= kRepeats; ++repeat) {
      runtime.job.barrier();
      const auto start = std::chrono::steady_clock::now();
      collective();
      world.synchronize(world.stream().record());
      best = std::min(best, seconds_since(start));
    }
    return best;
  };
  const auto sent = static_cast<double>(4 * row * (world.size() - 1));
  const double gather =
      sent / seconds([&] { world.all_gather(other.data_ptr(), all.data_ptr(), 4 * row); });
  if (gather < kSlowBytesPerSecond)
    advice.emplace_back(
        "The link between ranks is slow. Check that MPI and NCCL use the fast network "
        "(NCCL_SOCKET_IFNAME, --mca btl_tcp_if_include), and consider LoRA at stage 2, "
        "zero.shard_ranks or zero.unit_major.");
  return {{"all_gather_bytes_per_second", gather},
          {"all_to_all_bytes_per_second",
           sent / seconds([&] { world.all_to_all(other.data_ptr(), all.data_ptr(), 4 * row); })},
          {"reduce_scatter_bytes_per_second", sent / seconds([&] {
                                                world.reduce_scatter(all.data_ptr<float>(),
                                                                     other.data_ptr<float>(), row);
                                              })},
          {"all_reduce_seconds", seconds([&] { world.all_reduce(few.data_ptr<double>(), 16); })}};
}

void print(const Json& report, const fs::path& folder) {
  for (const auto& item : report.at("versions").items())
    fmt::print("{:<10}{}\n", item.key(), item.value().get<std::string>());
  fmt::print("\n");
  int number = 0;
  for (const Json& rank : report.at("ranks")) {
    fmt::print("rank {} on {}: {}, {}, cores {}, threads {}\n", number++,
               rank.at("host").get<std::string>(), rank.at("device").get<std::string>(),
               log::bytes(rank.at("memory_bytes")), ranges(rank.at("cpus")),
               rank.at("threads").get<int>());
  }
  fmt::print("\n{} is {}writable and seen by every rank\n\n", folder.string(),
             report.at("output_dir_is_shared") ? "" : "NOT ");
  for (const auto& item : report.at("collectives").items()) {
    const bool rate = item.key().ends_with("per_second");
    fmt::print("{:<16}{}\n", item.key().substr(0, item.key().rfind(rate ? "_bytes" : "_seconds")),
               rate ? log::bytes(item.value()) + "/s sent by each rank"
                    : fmt::format("{:.0f} us for a few values", 1e6 * item.value().get<double>()));
  }
  if (report.at("collectives").empty())
    fmt::print("Run it under mpirun to measure the collectives.\n");
  for (const Json& line : report.at("advice")) fmt::print("\n{}\n", line.get<std::string>());
}

}  // namespace

int doctor(const Arguments& arguments, comm::Job& job) {
  comm::RuntimeConfig config;
  fs::path folder = fs::current_path();
  Settings settings;
  config.describe(settings);
  settings.add("output_dir", folder, "The folder to check.");
  for (const std::string& assignment : arguments.overrides) settings.read_override(assignment);
  if (folder.empty()) throw InputError("output_dir is empty; name a folder");
  comm::Runtime runtime(job, config);
  job.set_timeout(120);
  job.activity().set("checking the cluster");
  Advice advice;
  Json report{{"versions", job.leads() ? versions() : Json()}};
  report["ranks"] = placement(runtime, advice);
  report["output_dir_is_shared"] = is_shared(folder, job, advice);
  report["collectives"] = collectives(runtime, advice);
  report["advice"] = advice;
  if (job.leads()) arguments.json ? fmt::print("{}\n", dump_json(report)) : print(report, folder);
  return 0;
}

}  // namespace shardvox::cli
