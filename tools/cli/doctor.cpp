#include <torch/headeronly/version.h>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/process.h"
#include "engine/comm/health.h"
#include "engine/comm/measure_rates.h"
#include "engine/zero/partition.h"
#include "tools/cli/commands.h"
#include "workflows/setup/precision.h"

namespace shardvox::cli {
namespace {

constexpr double kSlowBytesPerSecond = 0.5e9;
constexpr double kTimeoutSeconds = 120;

/// "0-3,8".
std::string ranges(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  std::size_t first = 0;
  for (std::size_t last = 0; last < numbers.size(); ++last) {
    const bool run_goes_on = last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1;
    if (run_goes_on) continue;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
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
    const std::size_t end = std::min(result.output.find('\n'), result.output.find(" Copyright"));
    found[program] = result.ok() ? result.output.substr(0, end) : "not installed";
  }
  return found;
}

/// Without the unknown ones.
Json known_rates(const comm::Rates& rates) {
  const Json all = write_setting(rates);
  Json known;
  for (const auto& item : all.items()) {
    if (item.value() > 0) known[item.key().substr(item.key().find('.') + 1)] = item.value();
  }
  return known;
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
  fmt::print("\nFor the estimates of `plan` and train.memory, add to the config:\n\n[rates]\n");
  for (const auto& item : report.at("rates").items())
    fmt::print("{} = {:.3g}\n", item.key(), item.value().get<double>());
  for (const Json& line : report.at("advice")) fmt::print("\n{}\n", line.get<std::string>());
}

}  // namespace

int doctor(const Arguments& arguments, comm::Job& job) {
  comm::RuntimeConfig config;
  fs::path folder = fs::current_path();
  Settings settings;
  config.describe(settings);
  settings.add("output_dir", folder, "The folder to check.");
  zero::Config zero{.precision = zero::Precision::automatic};
  zero.describe_precision(settings);
  settings.add("zero.offload_dir", zero.offload_dir, "The disk to time, if not output_dir's.");
  for (const std::string& assignment : arguments.overrides) settings.read_override(assignment);
  if (folder.empty()) throw InputError("output_dir is empty; name a folder");
  comm::Runtime runtime(job, config);
  job.set_timeout(kTimeoutSeconds);
  heartbeat("checking the cluster");
  zero.precision =
      asr::choose_precision(zero.precision, asr::Hardware::of(runtime), /*overflows_fp16=*/false);
  comm::Advice advice;
  Json report{{"versions", job.leads() ? versions() : Json()}};
  report["ranks"] = comm::check_placement(runtime, advice);
  const fs::path nearest = comm::nearest_folder(folder);
  const bool is_shared = comm::check_shared_folder(nearest, job, advice);
  report["output_dir_is_shared"] = is_shared;
  fs::path disk = is_shared ? nearest : fs::path();
  if (!zero.offload_dir.empty()) disk = comm::nearest_folder(zero.offload_dir);
  report["rates"] = known_rates(comm::measure_rates(runtime, zero::type_of(zero.precision), disk));
  const Json collectives = comm::time_collectives(runtime);
  if (job.size() > 1 && collectives.at("all_gather_bytes_per_second") < kSlowBytesPerSecond)
    advice.emplace_back(
        "The link between ranks is slow. Check that MPI and NCCL use the fast network "
        "(NCCL_SOCKET_IFNAME, --mca btl_tcp_if_include), and consider LoRA at stage 2, "
        "zero.frozen_within_host or zero.unit_major.");
  report["collectives"] = collectives;
  report["advice"] = advice;
  if (!job.leads()) return 0;
  if (arguments.json) {
    fmt::print("{}\n", dump_json(report));
  } else {
    print(report, folder);
  }
  return 0;
}

}  // namespace shardvox::cli
