// The order of the streams. Here computation too runs behind the host, as it does on a GPU.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "tests/support/ranks.h"
#include "tests/support/small_model.h"

namespace shardvox::tests {
namespace {

using zero::Offload;

struct Faults {
  int slow = 0;         ///< which stream lags most
  std::string dropped;  ///< the site of a wait that is left out
  std::set<std::string> seen;
};

class Unruly final : public device::Stream {
 public:
  Unruly(Stream& inner, int number, Faults& faults)
      : inner_(inner),
        number_(number),
        faults_(faults),
        random_(3 * runtime().job.rank() + number) {}

  void delay() {
    inner_.enqueue([pause = random_() % (faults_.slow == number_ ? 2000 : 50)](kernels::Stream) {
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
    });
  }
  void enqueue(Task task) override {
    delay();
    inner_.enqueue(std::move(task));
  }
  device::Event record() override { return inner_.record(); }
  void wait(const device::Event& event, Site site) override {
    if (!event) return;
    const std::string name =
        fmt::format("{}:{}", fs::path(site.file_name()).filename().string(), site.line());
    faults_.seen.insert(name);
    if (name != faults_.dropped) inner_.wait(event);
  }

 private:
  Stream& inner_;
  int number_;
  Faults& faults_;
  std::mt19937 random_;
};

class UnrulyDevice final : public device::Device {
 public:
  explicit UnrulyDevice(Faults& faults)
      : compute_(thread_, 0, faults), transfers_(Device::io(), 1, faults) {}

  at::Device torch() const override { return at::kCPU; }
  std::string name() const override { return "an unruly CPU"; }
  device::Stream& compute() override { return compute_; }
  device::Stream& host() override { return compute_; }
  device::Stream& io() override { return transfers_; }
  int64_t memory_limit_bytes() const override { return 0; }
  int64_t peak_memory_bytes() const override { return 0; }

 private:
  device::ThreadStream thread_;
  Unruly compute_;
  Unruly transfers_;
};

class UnrulyCommunicator final : public comm::Communicator {
 public:
  UnrulyCommunicator(std::unique_ptr<Communicator> inner, Faults& faults)
      : inner_(std::move(inner)), faults_(faults), stream_(inner_->stream(), 2, faults) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  device::Stream& stream() override { return stream_; }
  std::unique_ptr<Communicator> split(int group) override {
    return std::make_unique<UnrulyCommunicator>(inner_->split(group), faults_);
  }
  void synchronize(const device::Event& event) override { inner_->synchronize(event); }
  void all_gather(const void* own, void* all, int64_t bytes) override {
    late().all_gather(own, all, bytes);
  }
  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    late().all_to_all(send, receive, bytes);
  }
  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    late().reduce_scatter(all, sum, count);
  }
  void all_reduce(double* values, int count) override { late().all_reduce(values, count); }

 private:
  Communicator& late() {
    stream_.delay();
    return *inner_;
  }

  std::unique_ptr<Communicator> inner_;
  Faults& faults_;
  Unruly stream_;
};

/// Whether every rank gets the bits that it gets with no fault.
bool survives(zero::Config config, Faults& faults) {
  config.bucket_elements = 1;
  const Trained expected = train(config);
  comm::Runtime& real = runtime();
  auto device = std::exchange(real.device, std::make_unique<UnrulyDevice>(faults));
  auto communicator = std::exchange(
      real.communicator,
      std::make_unique<UnrulyCommunicator>(comm::make_mpi_communicator(real.job), faults));
  config.poison = true;
  const Trained found = train(config);
  real.device = std::move(device);
  real.communicator = std::move(communicator);
  const bool same =
      at::equal(found.curve, expected.curve) && at::equal(found.saved, expected.saved);
  return std::ranges::count(real.job.all_gather(same ? "" : "differs"), "differs") == 0;
}

std::vector<zero::Config> configs() {
  return {{.stage = 1},
          {.stage = 3, .precision = zero::Precision::bf16},
          {.stage = 3, .offload_optimizer = Offload::disk, .offload_parameters = Offload::disk},
          {.stage = 0},
          {.stage = 2,
           .shard_ranks = 1,
           .unit_major = true,
           .offload_optimizer = Offload::cpu,
           .moments = zero::Config::Moments::int8}};
}

TEST(Streams, DelaysAndPoisonChangeNoBitAndEveryWaitIsNeededForThat) {
  std::map<std::string, std::vector<zero::Config>> users;
  for (const zero::Config& config : configs()) {
    Faults faults;
    for (; faults.slow < 3; ++faults.slow)
      EXPECT_TRUE(survives(config, faults)) << config.stage << " " << faults.slow;
    for (const std::string& site : faults.seen) users[site].push_back(config);
  }
  EXPECT_EQ(users.size(), 15);
  for (const auto& [site, using_it] : users) {
    bool noticed = false;
    for (std::size_t attempt = 0; attempt < 9 * using_it.size() && !noticed; ++attempt) {
      Faults faults{static_cast<int>(attempt % 3), site};
      noticed = !survives(using_it[attempt / 3 % using_it.size()], faults);
    }
    EXPECT_TRUE(noticed) << "nothing needs the wait at " << site;
  }
}

}  // namespace
}  // namespace shardvox::tests
