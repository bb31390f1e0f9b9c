#include <numeric>
#include <random>

#include "data/audio/pauses.h"
#include "data/augment/augmentation.h"
#include "data/batches/balance.h"
#include "data/batches/sampler.h"
#include "data/scoring/error_rate.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

using Indices = std::vector<int64_t>;

data::Pool random_pool(std::uint32_t count, unsigned seed = 1) {
  std::mt19937 random(seed);
  data::Pool pool{.weights = {{0, count}}};
  for (std::uint32_t index = 0; index < count; ++index)
    pool.items.push_back({index, 4000 + static_cast<int>(random() % 300'000)});
  return pool;
}

Indices places_of(const data::Epoch& epoch) {
  Indices indices;
  for (int64_t batch = 0; batch < epoch.size(); ++batch) {
    for (const data::Item item : epoch[batch]) indices.push_back(item.index);
  }
  return indices;
}

bool is_each_once(Indices all, std::size_t count) {
  Indices expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(all);
  return all == expected;
}

TEST(Sampler, UsesEveryUtteranceOnceWithinTheLimitsInANewOrderEachEpoch) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    data::Pool pool = random_pool(53 + 7 * seed, seed);
    if (seed % 2 == 1) pool.shards = {{3, 20}, {20, 21}, {30, 50}};
    for (const data::DataConfig& config :
         {data::DataConfig{.batch_size = 7}, data::DataConfig{.batch_seconds = 15}}) {
      const data::Epoch epoch(pool, config, 5, 0);
      for (int64_t batch = 0; batch < epoch.size(); ++batch) {
        double seconds = 0;
        for (const data::Item item : epoch[batch]) seconds += item.seconds();
        EXPECT_TRUE(config.batch_size > 0 ? epoch[batch].size() <= 7
                                          : seconds <= 15 || epoch[batch].size() == 1);
      }
      EXPECT_TRUE(is_each_once(places_of(epoch), pool.items.size()));
      EXPECT_EQ(places_of(epoch), places_of({pool, config, 5, 0}));
      EXPECT_NE(places_of(epoch), places_of({pool, config, 5, 1}));
      EXPECT_NE(places_of(epoch), places_of({pool, config, 6, 0}));
    }
  }
}

TEST(Sampler, ALengthWindowPutsSimilarLengthsTogether) {
  const auto spread = [pool = random_pool(400)](int64_t window) {
    const data::Epoch epoch(pool, {.batch_size = 8, .length_window = window}, 0, 0);
    int64_t total = 0;
    for (int64_t batch = 0; batch < epoch.size(); ++batch) {
      const auto [low, high] = std::ranges::minmax(epoch[batch], {}, &data::Item::samples);
      total += high.samples - low.samples;
    }
    return total;
  };
  EXPECT_LT(spread(4), spread(1) / 2);
}

TEST(Sampler, AWeightRepeatsASourceAndItsFractionChangesEachEpoch) {
  data::Pool pool = random_pool(110);
  pool.weights = {{0, 10, 2}, {10, 110, 0.25}};
  const auto drawn = [&](int64_t number) {
    Indices indices = places_of({pool, {.batch_size = 3}, 0, number});
    std::ranges::sort(indices);
    return indices;
  };
  const Indices first = drawn(0);
  ASSERT_EQ(first.size(), 45);
  for (int64_t index = 0; index < 10; ++index) EXPECT_EQ(std::ranges::count(first, index), 2);
  EXPECT_EQ(std::adjacent_find(first.begin() + 20, first.end()), first.end());
  EXPECT_NE(first, drawn(1));
}

TEST(Sampler, ReadsAFewShardsAtATimeFromFrontToBackAndMixesThemInABatch) {
  data::Pool pool = random_pool(6000);
  for (std::uint32_t first = 0; first < 6000; first += 100)
    pool.shards.push_back({first, first + 100});
  const Indices order = places_of({pool, {.batch_size = 8, .length_window = 1}, 0, 0});
  std::map<int64_t, int64_t> open;
  std::set<int64_t> in_first_batch;
  for (std::size_t i = 0; i < order.size(); ++i) {
    EXPECT_EQ(order[i] % 100, open[order[i] / 100]++);
    if (order[i] % 100 == 99) open.erase(order[i] / 100);
    EXPECT_LE(open.size(), 16);
    if (i < 8) in_first_batch.insert(order[i] / 100);
  }
  EXPECT_GE(in_first_batch.size(), 4);
}

TEST(Pauses, NoPieceIsTooLongOrASliverAndCutsFallInSilence) {
  std::mt19937 random(0);
  for (int round = 0; round < 20; ++round) {
    std::vector<float> samples(1 + random() % 400'000, 1);
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i] = i % 16'000 < 4000 ? 0 : 1;
    int64_t start = 0;
    for (const int64_t end : data::cut_at_pauses(samples, 64'000)) {
      EXPECT_LE(end - start, 64'000);
      EXPECT_TRUE(start == 0 || end - start >= 8000);
      EXPECT_TRUE(end == std::ssize(samples) || samples[end] == 0);
      start = end;
    }
    EXPECT_EQ(start, samples.size());
  }
}

TEST(Augmentation, MasksStayInsideAndWithinTheirLimits) {
  const data::Augmentation config{.time_masks = 2, .time_mask_frames = 9, .frequency_masks = 1};
  int64_t widest = 0;
  for (int64_t frames = 1; frames < 300; ++frames) {
    for (const data::Band& band : config.masks(frames, frames, 7)) {
      EXPECT_GE(band.first, 0);
      EXPECT_LE(band.first + band.count, band.dimension == 0 ? frames : 7);
      if (band.dimension == 1) continue;
      EXPECT_LE(band.count, frames / 5);
      widest = std::max(widest, band.count);
    }
  }
  EXPECT_EQ(widest, 9);
}

TEST(Cleanup, EachStepChangesOnlyItsOwn) {
  const auto cleaned = [](const char* step) {
    return data::Cleanup{{step}}("你 好， 世 界 [noise] Ｉt's <unk> ÉTÉ 了");
  };
  EXPECT_EQ(cleaned("tags"), "你 好， 世 界 Ｉt's ÉTÉ 了");
  EXPECT_EQ(cleaned("nfkc"), "你 好, 世 界 [noise] It's <unk> ÉTÉ 了");
  EXPECT_EQ(cleaned("lowercase"), "你 好， 世 界 [noise] ｉt's <unk> été 了");
  EXPECT_EQ(cleaned("punctuation"), "你 好 世 界 noise Ｉts <unk> ÉTÉ 了");
  EXPECT_EQ(cleaned("chinese_spaces"), "你好，世界 [noise] Ｉt's <unk> ÉTÉ 了");
}

TEST(ErrorCounts, TheMixedRateCountsChineseCharactersAndEnglishWords) {
  data::ErrorCounts counts;
  counts.add("我喜欢 machine learning 啊", "我 很喜欢machine earning");
  EXPECT_EQ(counts.mixed.length, 6);
  EXPECT_EQ(std::tuple(counts.mixed.substitutions, counts.mixed.deletions, counts.mixed.insertions),
            std::tuple(1, 1, 1));
}

TEST(Balance, EveryUtteranceGoesToOneRankAndMicroBatchesKeepTheCap) {
  for (const int count : {1, 2, 9, 64}) {
    std::vector<data::Load> loads;
    loads.reserve(count);
    for (const data::Pool pool = random_pool(count); const data::Item each : pool.items)
      loads.push_back({3 + each.seconds(), each.seconds()});
    for (const auto& [ranks, cap] : {std::pair{1, 0.1}, {3, 17.0}, {4, 0.0}, {5, 40.0}}) {
      Indices all;
      for (const auto& round : data::plan_step(loads, ranks, cap)) {
        ASSERT_EQ(round.size(), ranks);
        for (const Indices& own : round) {
          double seconds = 0;
          for (const int64_t index : own) seconds += loads[all.emplace_back(index)].seconds;
          EXPECT_TRUE(cap == 0 || seconds <= cap + 1e-9 || own.size() == 1);
        }
      }
      EXPECT_TRUE(is_each_once(all, count));
    }
  }
}

TEST(Balance, FindsTheEvenSplitThatLongestFirstMisses) {
  const data::StepPlan plan = data::plan_step({{3, 1}, {3, 1}, {2, 1}, {2, 1}, {2, 1}}, 2, 0);
  EXPECT_THAT(plan.at(0), testing::UnorderedElementsAre(Indices{0, 1}, Indices{2, 3, 4}));
}

}  // namespace
}  // namespace shardvox::tests
