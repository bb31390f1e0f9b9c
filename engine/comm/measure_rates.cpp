#include "engine/comm/measure_rates.h"

#include <fcntl.h>

#include <random>

#include "engine/comm/placement.h"
#include "engine/nn/product.h"

namespace shardvox::comm {
namespace {

constexpr int64_t kMiB = 1 << 20;

class Probes {
 public:
  explicit Probes(Runtime& runtime)
      : job_(runtime.job),
        device_(*runtime.device),
        world_(*runtime.communicator),
        cuda_(device_.torch().is_cuda()) {}

  double flops(at::ScalarType type) {
    const int64_t side = cuda_ ? 8192 : 1024;
    const at::ScalarType own_type = nn::product_type(at::empty({0}, device_.options(type)));
    const at::Tensor a = at::randn({side, side}, device_.options(own_type));
    const at::Tensor out = at::empty_like(a);
    const auto flop = static_cast<double>(2 * side * side * side);
    return flop / on_device([&] { nn::multiply_into(out, 0, a, a.t()); });
  }

  double memory() {
    constexpr int kPasses = 3;  // two reads and a write
    const at::Tensor sum = at::zeros({beyond_caches() / 4}, device_.options(at::kFloat));
    const at::Tensor term = at::zeros_like(sum);
    return kPasses * static_cast<double>(sum.nbytes()) / on_device([&] { sum.add_(term); });
  }

  double host_memory() {
    const at::Tensor host = at::zeros({beyond_caches()}, device_.host_options(at::kByte));
    const at::Tensor own = at::zeros({beyond_caches()}, device_.options(at::kByte));
    return static_cast<double>(own.nbytes()) / on_device([&] { own.copy_(host); });
  }

  /// What each rank sends in an all-gather among those that give the same `group`.
  double link(int group) {
    constexpr int64_t kBytes = 32 * kMiB;
    const std::unique_ptr<Communicator> among = world_.split(group);
    const int64_t chunk = kBytes / among->size();
    const at::Tensor all = at::zeros({among->size(), chunk}, device_.options(at::kByte));
    const void* own = all[among->rank()].const_data_ptr();
    const double seconds = on_comm_stream([&] { among->all_gather(own, all.data_ptr(), chunk); });
    return static_cast<double>(chunk * (among->size() - 1)) / seconds;
  }

  double latency() {
    const at::Tensor value = at::zeros({1}, device_.options(at::kDouble));
    return on_comm_stream([&] { world_.all_reduce(value.data_ptr<double>(), 1); });
  }

  double disk(const fs::path& folder) {
    constexpr int kBlocks = 16;
    std::vector<std::byte> block(4 * kMiB, std::byte{1});
    File file(
        folder / fmt::format(".shardvox-doctor-{}-{:08x}", job_.rank(), std::random_device()()),
        File::Mode::update);
    fs::remove(file.path());
    for (int i = 0; i < kBlocks; ++i) file.write(block);
    file.sync();
    const double seconds = best_seconds(job_, [&] {
      posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
      for (int i = 0; i < kBlocks; ++i) file.read_at(i * std::ssize(block), block);
    });
    return static_cast<double>(file.size()) / seconds;
  }

 private:
  int64_t beyond_caches() const { return (cuda_ ? 256 : 64) * kMiB; }

  double on_device(const std::function<void()>& queue) {
    return best_seconds(job_, [&] {
      queue();
      world_.synchronize(device_.compute().record());
    });
  }

  double on_comm_stream(const std::function<void()>& queue) {
    world_.stream().follow(device_.compute());
    return best_seconds(job_, [&] {
      queue();
      world_.synchronize(world_.stream().record());
    });
  }

  Job& job_;
  device::Device& device_;
  Communicator& world_;
  bool cuda_;
};

}  // namespace

double best_seconds(Job& job, const std::function<void()>& work) {
  constexpr int kTimings = 4;
  using std::chrono::nanoseconds;
  nanoseconds best = nanoseconds::max();
  for (int timing = 0; timing < kTimings; ++timing) {
    job.barrier();
    const auto start = std::chrono::steady_clock::now();
    work();
    const nanoseconds own = std::chrono::steady_clock::now() - start;
    best = std::min(best, nanoseconds(job.max(own.count())));
  }
  return std::chrono::duration<double>(best).count();
}

Rates measure_rates(Runtime& runtime, at::ScalarType type, const fs::path& folder) {
  const Placement placement = Placement::of(runtime.job.hosts());
  const int rank = runtime.job.rank();
  Probes probes(runtime);
  Rates rates;
  rates.flops = probes.flops(type);
  rates.memory = probes.memory();
  rates.host_memory = probes.host_memory();
  if (placement.ranks_per_host() > 1) rates.within_host = probes.link(placement.host_of(rank));
  if (placement.hosts > 1)
    rates.between_hosts = placement.ranks_per_host() * probes.link(placement.place_on_host(rank));
  if (placement.ranks > 1) rates.latency = probes.latency();
  if (!folder.empty()) rates.disk = probes.disk(folder);
  return rates;
}

}  // namespace shardvox::comm
