#include "engine/comm/runtime.h"

#include <ATen/Parallel.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "engine/base/log.h"
#include "engine/comm/cores.h"
#include "engine/device/cuda.h"
#include "kernels/cpu.h"

namespace shardvox::comm {
namespace {

/// mpirun binds each of one or two ranks to a single core unless it is told otherwise.
void warn_of_binding(const std::vector<int>& own, const CoreShare& share, bool on_cpu) {
  // One for the thread that launches kernels, and others for NCCL's proxy and the data's workers.
  constexpr std::size_t kCpusPerGpu = 4;
  const auto offered = std::ssize(allowed_cpus(getppid()));
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr || share.used >= offered) return;
  if (on_cpu) {
    log::warn(
        "mpirun bound the ranks to {} of this host's {} cores, so the rest stay idle. Add "
        "`--bind-to none` to use them",
        share.used, offered);
  } else if (own.size() < kCpusPerGpu) {
    log::warn(
        "mpirun bound each rank to {} of this host's {} cores, so loading data and NCCL hold up "
        "the thread that feeds the GPU. Add `--bind-to none`",
        own.size(), offered);
  }
}

CoreShare own_share(Job& job, const std::vector<int>& own) {
  const std::vector<std::string> all = job.all_gather(Json(own).dump());
  std::vector<std::vector<int>> host;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (job.hosts()[rank] == job.hosts()[job.rank()]) host.push_back(Json::parse(all[rank]));
  }
  return share_cores(own, host, cpu_quota());
}

int choose_threads(const RuntimeConfig& config, const std::vector<int>& own, const CoreShare& share,
                   bool on_cpu) {
  const bool user_chose = config.threads > 0 || std::getenv("OMP_NUM_THREADS") != nullptr;
  // A GPU's rank has threads beside those that the user counts.
  if (!on_cpu || !user_chose) warn_of_binding(own, share, on_cpu);
  if (config.threads > 0) return static_cast<int>(config.threads);
  return user_chose ? at::get_num_threads() : share.threads;
}

int count_ranks_on_device(const Job& job, const RuntimeConfig& config, bool on_cpu) {
  if (on_cpu) return job.local_size();
  if (config.transport == RuntimeConfig::Transport::nccl) return 1;
  std::string reason;
  const int gpus = device::cuda::count(reason);
  return (job.local_size() + gpus - 1) / gpus;
}

std::unique_ptr<Communicator> start_gpus(Job& job, const RuntimeConfig& config,
                                         const device::Device& gpu) {
  at::globalContext().setAllowTF32CuBLAS(config.tf32);
  at::globalContext().setAllowTF32CuDNN(config.tf32);
  if (config.deterministic) {
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  }
  if (job.size() == 1) return make_lone_communicator(device::cuda::make_stream());
  if (config.transport == RuntimeConfig::Transport::nccl) return make_nccl_communicator(job);
  return make_staged_communicator(make_mpi_communicator(job), gpu, device::cuda::make_stream());
}

}  // namespace

void RuntimeConfig::describe(Settings& settings) {
  settings.add("device", device, {"auto", "cpu", "cuda"},
               "Where to compute. A rank takes the GPU of its index on its host.");
  settings
      .add("threads", threads,
           "CPU threads per rank; 0 follows OMP_NUM_THREADS, or else shares out the cores.")
      .between(0, 4096);
  settings.add("cuda.communicator", transport, {"nccl", "mpi"},
               "`mpi` goes through host memory. It is slow, but lets ranks share a GPU.");
  settings.add("cuda.tf32", tf32, "Let fp32 matrix products round their operands to TF32.");
  settings.add("cuda.deterministic", deterministic,
               "Use only GPU algorithms that repeat bit for bit. On a CPU, runs always do.");
  settings.declare(Effect::none, {"device", "threads", "cuda."});
  settings.declare(Effect::precision, {"cuda.tf32"});
}

Runtime::Runtime(Job& owner, const RuntimeConfig& config)
    : job(owner),
      device(device::open(config.device, owner.local_rank(), owner.local_size(),
                          config.transport == RuntimeConfig::Transport::mpi)) {
  const bool on_cpu = device->torch().is_cpu();
  const std::vector<std::string> kinds = job.all_gather(on_cpu ? "no GPU" : "a GPU");
  if (const auto other = std::ranges::adjacent_find(kinds, std::not_equal_to{});
      other != kinds.end()) {
    const int rank = static_cast<int>(other - kinds.begin());
    throw InputError("{} has {} and {} has {}; give every rank a GPU, or set device=cpu",
                     job.name(rank), kinds[rank], job.name(rank + 1), kinds[rank + 1]);
  }
  const std::vector<int> cpus = allowed_cpus(0);
  const CoreShare share = own_share(job, cpus);
  cores = share.threads;
  ranks_on_device = count_ranks_on_device(job, config, on_cpu);
  const int threads = choose_threads(config, cpus, share, on_cpu);
  at::set_num_threads(threads);
  kernels::set_threads(threads);
  communicator = on_cpu ? make_mpi_communicator(job) : start_gpus(job, config, *device);
  log::info("ranks: {}, threads per rank: {}, device: {}", job.size(), threads, device->name());
}

}  // namespace shardvox::comm
