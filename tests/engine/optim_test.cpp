#include "engine/checkpoint/ranking.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/schedule.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

TEST(Schedule, AShareOfWarmUpIsRoundedUpToWholeSteps) {
  EXPECT_DOUBLE_EQ((optim::Schedule{.warmup_share = 0.07}.factor(1, 100)), 1.0 / 7);
  EXPECT_DOUBLE_EQ((optim::Schedule{.warmup_share = 0.07}.factor(1, 101)), 1.0 / 8);
  EXPECT_DOUBLE_EQ(
      (optim::Schedule{.kind = optim::Schedule::Kind::cosine, .warmup_share = 1}.factor(5, 5)), 1);
}

TEST(Schedule, TheWarmUpEndsWithTheFirstStepAtThePeak) {
  using optim::Schedule;
  constexpr int64_t kTotal = 41;
  EXPECT_EQ(Schedule().warmup_length(kTotal), 0);
  for (Schedule schedule : {Schedule{.warmup_steps = 1}, Schedule{.warmup_steps = 7},
                            Schedule{.rise = Schedule::Rise::log, .warmup_steps = 7},
                            Schedule{.kind = Schedule::Kind::linear, .warmup_share = 0.3},
                            Schedule{.warmup_steps = 7, .first_step = 0},
                            Schedule{.warmup_steps = 7, .first_step = 3}}) {
    for (const auto timing : {Schedule::Timing::standard, Schedule::Timing::deepspeed}) {
      schedule.timing = timing;
      int64_t step = 1;
      while (step < kTotal && schedule.factor(step, kTotal) < 1) ++step;
      EXPECT_EQ(schedule.warmup_length(kTotal), step);
    }
  }
}

TEST(LossScaler, HalvesOnceTheHysteresisIsUsedUpAndFailsAtTheMinimum) {
  const optim::LossScaleConfig config{.initial_power = 2, .minimum = 1.5};
  optim::LossScaler scaler = optim::LossScaler::start(config);
  for (const double scale : {4.0, 2.0, 1.5}) {
    EXPECT_TRUE(scaler.update(config, true));
    EXPECT_EQ(scaler.scale, scale);
  }
  EXPECT_FALSE(scaler.update(config, true));
}

class Ranking : public InAFolder {
 protected:
  fs::path add(int64_t step, std::vector<checkpoint::Score> scores) const {
    for (checkpoint::Score& score : scores) score.maximised = {"accuracy"};
    fs::path path = folder() / checkpoint::folder_name(step);
    fs::create_directories(path);
    checkpoint::seal(path, {.index = {{"step", step}, {"scores", scores}}}, {});
    return path;
  }
};

TEST_F(Ranking, UnvalidatedAndNonFiniteCheckpointsAreNeverTheBest) {
  const fs::path unvalidated = add(1, {});
  const fs::path good =
      add(2, {{"a", 1, {{"loss", 0.5}, {"accuracy", 0.1}}}, {"b", 1, {{"loss", 9}}}});
  const fs::path diverged = add(3, {{"a", 1, {{"loss", NAN}}}});
  const fs::path accurate =
      add(4, {{"a", 1, {{"loss", 0.7}, {"accuracy", 0.8}}}, {"b", 1, {{"loss", 1}}}});
  add(100'000'000, {});
  using checkpoint::Metric;
  EXPECT_THAT(surplus(folder(), Metric("valid_loss"), 1, 1),
              testing::ElementsAre(unvalidated, diverged, accurate));
  EXPECT_THAT(surplus(folder(), Metric("accuracy"), 1, 1),
              testing::ElementsAre(unvalidated, good, diverged));
  EXPECT_THAT(surplus(folder(), Metric("b/loss"), 1, 1),
              testing::ElementsAre(unvalidated, good, diverged));
  EXPECT_THAT(surplus(folder(), Metric("loss"), 1, 9), testing::ElementsAre(unvalidated, diverged));
}

}  // namespace
}  // namespace shardvox::tests
