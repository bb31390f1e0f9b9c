#include "workflows/setup/doctor.h"

#include "engine/base/heartbeat.h"
#include "engine/comm/health.h"
#include "engine/comm/measure_rates.h"
#include "engine/zero/partition.h"
#include "workflows/setup/key_hints.h"
#include "workflows/setup/precision.h"

namespace shardvox::asr {
namespace {

constexpr double kSlowBytesPerSecond = 0.5e9;
constexpr double kTimeoutSeconds = 120;

/// The rates that were measured, by their keys in [rates].
Json known_rates(const comm::Rates& rates) {
  const Json all = shardvox::write_setting(rates);
  Json known;
  for (const auto& item : all.items()) {
    if (item.value() > 0) known[item.key().substr(item.key().find('.') + 1)] = item.value();
  }
  return known;
}

}  // namespace

ClusterReport examine_cluster(const std::vector<std::string>& overrides, comm::Job& job) {
  comm::RuntimeConfig config;
  fs::path folder = fs::current_path();
  Settings settings;
  add_key_hints(settings);
  config.describe(settings);
  settings.add("output_dir", folder, "The folder to check.");
  zero::Config zero{.precision = zero::Precision::automatic};
  zero.describe_precision(settings);
  settings.add("zero.offload_dir", zero.offload_dir, "The disk to time, if not output_dir's.");
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  if (folder.empty()) throw InputError("output_dir is empty; name a folder");
  comm::Runtime runtime(job, config);
  job.set_timeout(kTimeoutSeconds);
  heartbeat("checking the cluster");
  zero.precision =
      choose_precision(zero.precision, Hardware::of(runtime), /*overflows_fp16=*/false);
  comm::Advice advice;
  Json report;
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
  return {report, folder};
}

}  // namespace shardvox::asr
