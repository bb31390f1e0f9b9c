// Where things go: ranks on GPUs and cores, parameters in blocks, tensors in the arena.
#include <cstring>
#include <random>

#include "engine/comm/cores.h"
#include "engine/device/cgroups.h"
#include "engine/device/device.h"
#include "engine/device/host_memory.h"
#include "engine/device/memory_limits.h"
#include "engine/nn/linear.h"
#include "engine/zero/schedule.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

TEST(Gpus, FollowTheRankOnItsHost) {
  EXPECT_EQ(device::pick_gpu(3, 4, 8, false), 3);
  EXPECT_EQ(device::pick_gpu(3, 4, 1, true), 0);  // a task that sees only its own
  EXPECT_THAT([] { device::pick_gpu(0, 4, 2, true); },
              refuses("4 ranks on this host share 2 GPUs"));
}

TEST(Cores, AreSharedAmongTheRanksThatMayUseThem) {
  const std::vector<int> six{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(comm::share_cores(six, {six, six, six}, 0).threads, 2);
  EXPECT_EQ(comm::share_cores(six, {six, {6, 7}}, 0).threads, 6);
  EXPECT_EQ(comm::share_cores(six, {six}, 2.5).threads, 2);
  EXPECT_EQ(comm::share_cores({0}, {{0}, {0}, {1}}, 0).threads, 1);
  EXPECT_EQ(comm::share_cores({0}, {{0}, {1}}, 0).used, 2);
}

class HostMemory : public InAFolder {
 protected:
  void put(const fs::path& name, std::string_view content) const {
    fs::create_directories(folder() / name.parent_path());
    write(name, content);
  }
};

TEST_F(HostMemory, ObeysALimitOnAnyControlGroupAboveTheProcessInEitherVersion) {
  const auto expect = [&](int64_t limit, int64_t available) {
    EXPECT_EQ(device::read_host_memory(folder()).limit, limit);
    EXPECT_EQ(device::read_host_memory(folder()).available, available);
  };
  put("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 90 kB\n");
  put("proc/self/cgroup", "4:memory:/old\n0::/slurm/job/task\n");
  put("sys/fs/cgroup/slurm/job/task/memory.max", "max\n");
  expect(102'400, 92'160);
  put("sys/fs/cgroup/slurm/job/memory.max", "7000\n");
  put("sys/fs/cgroup/slurm/job/memory.stat", "anon 1000\nfile 5000\nshmem 300\n");
  expect(7000, 5700);
  put("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "6000\n");
  put("sys/fs/cgroup/memory/old/memory.stat", "rss 1\ntotal_rss 2000\n");
  expect(6000, 4000);
  put("sys/fs/cgroup/memory.max", "500\n");  // a container's own root
  expect(500, 500);
}

TEST_F(HostMemory, TheCpuQuotaIsTheLeastOfTheProcesssOwnGroupsInEitherVersion) {
  const auto put = [&](const fs::path& name, const std::string& content) {
    fs::create_directories((folder() / name).parent_path());
    write(name, content);
  };
  put("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/old/job\n0::/slurm/job/task\n");
  put("sys/fs/cgroup/slurm/job/task/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(device::read_cpu_quota(folder()), 0);
  put("sys/fs/cgroup/slurm/job/cpu.max", "700000 100000\n");
  EXPECT_EQ(device::read_cpu_quota(folder()), 7);
  put("sys/fs/cgroup/cpu/old/job/cpu.cfs_quota_us", "125000\n");
  put("sys/fs/cgroup/cpu/old/job/cpu.cfs_period_us", "50000\n");
  EXPECT_EQ(device::read_cpu_quota(folder()), 2.5);
}

class Layers : public testing::Test {
 protected:
  Layers() {
    for (int i = 0; i < 9; ++i) {
      nn::Linear::add(model, model.add_unit("layer"), {31},
                      {{fmt::format("{}.q", i), 17, true}, {fmt::format("{}.k", i), 5}});
    }
  }

  nn::Model model{0};
};

TEST_F(Layers, ShardsAreAlignedAndHoldEveryElementOnce) {
  for (const int ranks : {1, 3, 1024}) {
    std::map<const nn::Parameter*, int64_t> covered;
    for (const zero::Block& block : zero::lay_out(model, 2100, ranks)) {
      EXPECT_LE(block.size, 2100 + zero::kAlignment * ranks);
      for (int rank = 0; rank < ranks; ++rank) {
        EXPECT_EQ(block.whole().part(rank, ranks).begin % zero::kAlignment, 0);
        for (const zero::ParameterSlice& piece : block.pieces(block.whole().part(rank, ranks))) {
          EXPECT_EQ(std::exchange(covered[piece.parameter], piece.first + piece.count),
                    piece.first);
        }
      }
    }
    for (const nn::Parameter& parameter : model.parameters())
      EXPECT_EQ(covered[&parameter], parameter.count());
  }
}

TEST_F(Layers, FewBlocksAreHeldAndReductionsOverlapABackwardPassThatStopsEarly) {
  using Kind = zero::Action::Kind;
  for (nn::Parameter& parameter : model.parameters()) parameter.trainable = parameter.name >= "4";
  int held = 0;
  int most = 0;
  std::string order;
  for (const zero::Action& action :
       zero::plan_round(model, zero::lay_out(model, 1, 1), {.prefetch = 0}, true)) {
    if (action.kind == Kind::fetch) most = std::max(most, ++held);
    if (action.kind == Kind::release) --held;
    if (action.kind == Kind::backward) order += std::to_string(action.index);
    if (action.kind == Kind::finish) order += "r";
  }
  EXPECT_EQ(held, 0);
  EXPECT_EQ(most, 2);  // a layer's weights and its bias
  EXPECT_EQ(order, "8rr7rr6rr5rr4rr");
}

TEST(Arena, BlocksNeverOverlapAndFreedSpaceJoinsUp) {
  device::Arena arena;
  void* start = arena.allocate(1);
  arena.release(start);
  std::mt19937 random(3);
  std::map<std::byte*, std::size_t> live;
  for (int i = 0; i < 3000; ++i) {
    const std::size_t size = 1 + random() % 5000;
    const auto block = live.emplace(static_cast<std::byte*>(arena.allocate(size)), size).first;
    ASSERT_TRUE(block == live.begin() ||
                std::prev(block)->first + std::prev(block)->second <= block->first);
    ASSERT_TRUE(std::next(block) == live.end() || block->first + size <= std::next(block)->first);
    if (random() % 3 != 0) {
      ASSERT_TRUE(arena.release(
          live.extract(std::next(live.begin(), static_cast<int>(random() % live.size()))).key()));
    }
  }
  for (const auto& [block, size] : live) arena.release(block);
  EXPECT_EQ(arena.allocate(100 << 20), start);
  EXPECT_FALSE(arena.release(&live));
}

}  // namespace
}  // namespace shardvox::tests
