#include <torch/headeronly/version.h>

#include "engine/base/log.h"
#include "engine/base/process.h"
#include "engine/comm/health.h"
#include "tools/cli/options.h"
#include "workflows/setup/doctor.h"

namespace shardvox::cli {
namespace {

struct DoctorOptions {
  std::vector<std::string> overrides;
  bool json = false;

  void add_to(CLI::App& command) {
    command.add_option("SETTINGS", overrides, "output_dir=FOLDER, device=cpu and the like");
    add_json(command, json);
  }
};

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

void print(const Json& report, const fs::path& folder) {
  for (const auto& item : report.at("versions").items())
    fmt::print("{:<10}{}\n", item.key(), item.value().get<std::string>());
  fmt::print("\n");
  int number = 0;
  for (const Json& rank : report.at("ranks")) {
    fmt::print("rank {} on {}: {}, {}, cores {}, threads {}\n", number,
               rank.at("host").get<std::string>(), rank.at("device").get<std::string>(),
               log::bytes(rank.at("memory_bytes")), ranges(rank.at("cpus")),
               rank.at("threads").get<int>());
    number += 1;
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

int run_doctor(const DoctorOptions& options, comm::Job& job) {
  auto [report, folder] = asr::examine_cluster(options.overrides, job);
  if (!job.leads()) return 0;
  report["versions"] = versions();
  if (options.json) {
    fmt::print("{}\n", dump_json(report));
  } else {
    print(report, folder);
  }
  return 0;
}

}  // namespace

Command add_doctor(CLI::App& program) {
  return add_command(
      program,
      {"doctor", "Check versions, devices, placement, the output folder and the network",
       "mpirun -n 16 --hostfile hosts shardvox doctor output_dir=/shared/runs"},
      run_doctor);
}

}  // namespace shardvox::cli
