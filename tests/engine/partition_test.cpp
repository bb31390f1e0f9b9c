// How blocks are divided among hosts and ranks, and what stays gathered.
#include "engine/zero/partition.h"

#include <gmock/gmock.h>

#include "data/batches/team.h"
#include "engine/base/error.h"
#include "engine/plan/footprint.h"

namespace shardvox::tests {
namespace {

using comm::Placement;
using testing::ElementsAre;

std::vector<int> level_sizes(const Placement& placement, int shards) {
  std::vector<int> sizes;
  for (const zero::Level& level : zero::plan_levels(placement, shards, /*by_host=*/true))
    sizes.push_back(level.size);
  return sizes;
}

TEST(Placement, IsFoundFromTheHostsNames) {
  EXPECT_EQ(Placement::of({"a", "a", "b", "b", "c", "c"}).ranks_per_host(), 2);
  EXPECT_TRUE(Placement::of({"a", "b", "a", "b"}).round_robin);
  EXPECT_EQ(Placement::of({"a", "a", "b"}).ranks_per_host(), 1);
  EXPECT_TRUE(Placement::of({"a", "b", "b", "a"}).irregular);
}

TEST(Levels, StartWithinAHostAndHaveFewRemotePeers) {
  EXPECT_THAT(level_sizes({.ranks = 8, .hosts = 1}, 8), ElementsAre(8));
  EXPECT_THAT(level_sizes({.ranks = 6, .hosts = 3}, 6), ElementsAre(2, 3));
  EXPECT_THAT(level_sizes({.ranks = 6, .hosts = 3, .round_robin = true}, 6), ElementsAre(2, 3));
  EXPECT_THAT(level_sizes({.ranks = 1024, .hosts = 128}, 1024), ElementsAre(8, 16, 8));
  EXPECT_THAT(level_sizes({.ranks = 32, .hosts = 4}, 16), ElementsAre(8, 2, 2));
}

/// Five units with a block each, of which the last two train.
class Partitions : public testing::Test {
 protected:
  static constexpr int64_t kElements = 3 * 256 * 1024;
  static constexpr int64_t kBlockBytes = kElements * zero::kFloatBytes;

  Partitions() {
    for (const std::string name : {"A", "B", "C", "D", "E"})
      model_.add_parameter(model_.add_unit(name), name, constant_weight({kElements}, 0)).trainable =
          name >= "D";
  }

  zero::Partition partition(zero::Config config, const Placement& placement, int rank = 0,
                            bool on_gpu = false) const {
    config.bucket_elements = 1;
    return {model_, config, on_gpu, rank, placement};
  }

  zero::Footprint footprint(const zero::Config& config, const Placement& placement,
                            bool on_gpu = false) const {
    return {model_, partition(config, placement, /*rank=*/0, on_gpu)};
  }

 private:
  nn::Model model_{0};
};

TEST_F(Partitions, GiveEachElementToOneRank) {
  for (const bool round_robin : {false, true}) {
    for (const int shard_ranks : {0, 1, 2, 3, 4, 6}) {
      const Placement placement{.ranks = 12, .hosts = 3, .round_robin = round_robin};
      std::map<int64_t, int64_t> counts;
      for (int rank = 0; rank < placement.ranks; ++rank) {
        const zero::Range own = partition({.shard_ranks = shard_ranks}, placement, rank).unique(0);
        counts[own.begin] = own.count;
      }
      int64_t covered = 0;
      for (const auto& [begin, count] : counts) covered += begin == covered ? count : 0;
      EXPECT_EQ(covered, kElements) << shard_ranks;
    }
  }
}

TEST_F(Partitions, SendFromAHostWhatOneRankOnItWould) {
  for (const int64_t stage : {0, 1, 2, 3}) {
    const int64_t alone = footprint({.stage = stage}, {.ranks = 3, .hosts = 3}).sent(/*rounds=*/1);
    const zero::Footprint shared = footprint({.stage = stage}, {.ranks = 12, .hosts = 3});
    EXPECT_EQ(4 * shared.sent_between_hosts(/*rounds=*/1), alone) << stage;
  }
}

TEST_F(Partitions, CanKeepFrozenWeightsOffTheNetwork) {
  const zero::Partition own =
      partition({.stage = 3, .frozen_within_host = true}, {.ranks = 12, .hosts = 3});
  EXPECT_EQ(own.traffic_to_fetch(0).between_hosts, 0);
  EXPECT_EQ(own.parameter_range(0).count, kElements / 4);
  EXPECT_EQ(own.optimizer_range(4).count, kElements / 12);
  EXPECT_THROW(partition({.stage = 3, .frozen_within_host = true}, Placement::of({"a", "a", "b"})),
               InputError);
}

TEST_F(Partitions, KeepToTheResidentBytesAndSendLessWithMore) {
  const Placement placement{.ranks = 4, .hosts = 2};
  int64_t sent = INT64_MAX;
  for (const int64_t blocks : {2, 3, 4, 5}) {
    const zero::Footprint own =
        footprint({.stage = 3, .resident_parameters = {blocks * kBlockBytes}}, placement);
    EXPECT_LE(own.device.parameters, blocks * kBlockBytes);
    EXPECT_LT(own.sent(/*rounds=*/3), sent);
    sent = own.sent(/*rounds=*/3);
  }
  EXPECT_EQ(sent, footprint({.stage = 2}, placement).sent(/*rounds=*/3));
}

TEST_F(Partitions, OffloadOnlyTheExcess) {
  const zero::Config config{
      .stage = 3,
      .resident_parameters = {kBlockBytes},
      .offload_optimizer = zero::Offload::cpu,
      .offload_parameters = zero::Offload::cpu,
  };
  // On a CPU, host memory is the device's own.
  const zero::Footprint own = footprint(config, {.ranks = 3}, /*on_gpu=*/true);
  EXPECT_EQ(own.device.parameters, kBlockBytes);
  EXPECT_EQ(own.host.parameters, 2 * kBlockBytes / 3);
}

TEST(Teams, ShareOutEachPlaceOnceAndStaySmall) {
  constexpr int64_t kPlaces = 101;
  for (const int ranks : {1, 7, 9, 17, 48}) {
    std::vector<int> takers(kPlaces);
    for (int rank = 0; rank < ranks; ++rank) {
      const data::Team team(rank, ranks);
      EXPECT_LT(team.member(), team.size());
      EXPECT_LE(team.size(), data::Team::kMostRanks);
      if (team.member() > 0) continue;
      for (const int64_t place : team.indices(kPlaces)) takers[place] += 1;
    }
    EXPECT_THAT(takers, testing::Each(1)) << ranks;
  }
}

}  // namespace
}  // namespace shardvox::tests
