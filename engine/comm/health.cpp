#include "engine/comm/health.h"

#include <ATen/Parallel.h>
#include <unistd.h>

#include <random>

#include "engine/base/error.h"
#include "engine/base/text/plural.h"
#include "engine/comm/cores.h"
#include "engine/comm/measure_rates.h"
#include "engine/comm/placement.h"
#include "engine/device/cuda.h"

namespace shardvox::comm {
namespace {

constexpr int64_t kLargeElements = 1 << 23;
constexpr int kSmallElements = 16;

/// Returns its path, or nothing if it cannot be written.
std::string write_probe(const fs::path& folder, Advice& advice) {
  const fs::path path = folder / fmt::format(".shardvox-doctor-{:08x}", std::random_device()());
  try {
    File(path, File::Mode::create).sync();
  } catch (const std::system_error& error) {
    advice.push_back(fmt::format("{} cannot be written ({}); choose another output_dir.",
                                 folder.string(), error.code().message()));
    return "";
  }
  return path;
}

/// A network file system may take a moment to show a new name.
bool appears_soon(const fs::path& path) {
  using std::chrono_literals::operator""ms;
  const auto deadline = std::chrono::steady_clock::now() + 3000ms;
  while (!fs::exists(path) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(100ms);
  return fs::exists(path);
}

double collective_seconds(Runtime& runtime, const std::function<void()>& collective) {
  Communicator& world = *runtime.communicator;
  return best_seconds(runtime.job, [&] {
    collective();
    world.synchronize(world.stream().record());
  });
}

}  // namespace

Json check_placement(Runtime& runtime, Advice& advice) {
  Job& job = runtime.job;
  const std::vector<int> own_cpus = allowed_cpus(0);
  const Json own{{"host", job.hosts()[job.rank()]},
                 {"device", runtime.device->name()},
                 {"memory_bytes", runtime.device->memory_limit_bytes()},
                 {"cpus", own_cpus},
                 {"threads", at::get_num_threads()}};
  Json ranks = Json::array();
  std::vector<std::vector<int>> on_this_host;
  for (const std::string& text : job.all_gather(dump_json(own))) {
    const Json& rank = ranks.emplace_back(Json::parse(text));
    if (rank.at("host") == own.at("host")) on_this_host.push_back(rank.at("cpus"));
  }

  if (Placement::of(job.hosts()).irregular) advice.emplace_back(kIrregularPlacement);
  const int used = share_cores(own_cpus, on_this_host, 0).used;
  const auto offered = std::ssize(allowed_cpus(getppid()));
  if (used < job.local_size())
    advice.push_back(
        fmt::format("{} ranks share {} on this host; start fewer ranks, or ask for more cores.",
                    job.local_size(), count_of(used, "core")));
  if (used < offered)
    advice.push_back(fmt::format(
        "The ranks are bound to {} of this host's {} cores; give mpirun `--bind-to none`.", used,
        offered));
  std::string reason;
  if (device::cuda::count(reason) == 0)
    advice.push_back(fmt::format("Training will run on the CPU, since {}.", reason));
  return ranks;
}

fs::path nearest_folder(fs::path path) {
  while (!fs::exists(path)) path = path.parent_path();
  return path;
}

bool check_shared_folder(const fs::path& folder, Job& job, Advice& advice) {
  const fs::path probe = job.from_leader([&] { return write_probe(folder, advice); });
  if (probe.empty()) return false;

  std::vector<std::string> blind_ranks =
      job.all_gather(appears_soon(probe) ? "" : job.name(job.rank()));
  std::erase(blind_ranks, "");
  if (job.leads()) fs::remove(probe);
  if (!blind_ranks.empty())
    advice.push_back(
        fmt::format("{} is not shared with {}; put output_dir on a file system that all hosts see.",
                    folder.string(), list_some(blind_ranks, 3)));
  return blind_ranks.empty();
}

Json time_collectives(Runtime& runtime) {
  Communicator& world = *runtime.communicator;
  if (world.size() == 1) return Json::object();
  const at::Tensor first = at::zeros({kLargeElements}, runtime.device->options(at::kFloat));
  const at::Tensor second = at::zeros_like(first);
  const at::Tensor small = at::zeros({kSmallElements}, runtime.device->options(at::kDouble));
  world.stream().follow(runtime.device->compute());

  const int64_t chunk = kLargeElements / world.size();
  const int64_t chunk_bytes = chunk * first.element_size();
  const auto rate = [&](const std::function<void()>& collective) {
    return static_cast<double>(chunk_bytes * (world.size() - 1)) /
           collective_seconds(runtime, collective);
  };
  Json figures;
  figures["all_gather_bytes_per_second"] =
      rate([&] { world.all_gather(second.data_ptr(), first.data_ptr(), chunk_bytes); });
  figures["all_to_all_bytes_per_second"] =
      rate([&] { world.all_to_all(second.data_ptr(), first.data_ptr(), chunk_bytes); });
  figures["reduce_scatter_bytes_per_second"] =
      rate([&] { world.reduce_scatter(first.data_ptr<float>(), second.data_ptr<float>(), chunk); });
  figures["all_reduce_seconds"] = collective_seconds(
      runtime, [&] { world.all_reduce(small.data_ptr<double>(), kSmallElements); });
  return figures;
}

}  // namespace shardvox::comm
