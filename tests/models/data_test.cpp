#include <numeric>
#include <random>

#include "models/llm_asr/data/balance.h"
#include "models/llm_asr/data/sampler.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

asr::Corpus random_corpus(int count) {
  std::mt19937 random(1);
  asr::Corpus corpus(count);
  for (asr::Utterance& utterance : corpus)
    utterance.samples = 4000 + static_cast<int64_t>(random() % 300'000);
  return corpus;
}

bool is_each_once(asr::Indices all, std::size_t count) {
  asr::Indices expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(all);
  return all == expected;
}

TEST(Sampler, UsesEveryUtteranceOnceWithinTheLimitsInANewOrderEachEpoch) {
  const asr::Corpus corpus = random_corpus(103);
  for (const asr::DataConfig& config :
       {asr::DataConfig{.batch_size = 7}, asr::DataConfig{.batch_seconds = 15}}) {
    const auto batches = asr::sample_epoch(corpus, config, 5, 0);
    asr::Indices all;
    for (const asr::Indices& batch : batches) {
      double seconds = 0;
      for (const int64_t index : batch) seconds += corpus[all.emplace_back(index)].seconds();
      EXPECT_TRUE(config.batch_size > 0 ? batch.size() <= 7 : seconds <= 15 || batch.size() == 1);
    }
    EXPECT_TRUE(is_each_once(all, 103));
    EXPECT_EQ(batches, asr::sample_epoch(corpus, config, 5, 0));
    EXPECT_NE(batches, asr::sample_epoch(corpus, config, 5, 1));
    EXPECT_NE(batches, asr::sample_epoch(corpus, config, 6, 0));
  }
}

TEST(Sampler, ALengthWindowPutsSimilarLengthsTogether) {
  const asr::Corpus corpus = random_corpus(400);
  const auto spread = [&](int64_t window) {
    int64_t total = 0;
    for (const asr::Indices& batch :
         asr::sample_epoch(corpus, {.batch_size = 8, .length_window = window}, 0, 0)) {
      const auto [low, high] =
          std::ranges::minmax(batch, {}, [&](int64_t i) { return corpus[i].samples; });
      total += corpus[high].samples - corpus[low].samples;
    }
    return total;
  };
  EXPECT_LT(spread(4), spread(1) / 2);
}

TEST(Balance, EveryUtteranceGoesToOneRankAndMicroBatchesKeepTheCap) {
  for (const int count : {1, 2, 9, 64}) {
    std::vector<asr::Load> loads;
    for (const asr::Utterance& each : random_corpus(count))
      loads.push_back({3 + each.seconds(), each.seconds()});
    for (const auto& [ranks, cap] : {std::pair{1, 0.1}, {3, 17.0}, {4, 0.0}, {5, 40.0}}) {
      asr::Indices all;
      for (const auto& round : asr::plan_step(loads, ranks, cap)) {
        ASSERT_EQ(round.size(), ranks);
        for (const asr::Indices& own : round) {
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
  const asr::StepPlan plan = asr::plan_step({{3, 1}, {3, 1}, {2, 1}, {2, 1}, {2, 1}}, 2, 0);
  EXPECT_THAT(plan.at(0), testing::UnorderedElementsAre(asr::Indices{0, 1}, asr::Indices{2, 3, 4}));
}

using Manifest = InAFolder;

TEST_F(Manifest, OneBaseServesEveryLineAndNamesStayText) {
  fs::create_directories(folder() / "lists");
  write("$(a) 音.wav", "");
  const asr::Corpus corpus = asr::read_manifest(
      write("lists/m.jsonl",
            "\xEF\xBB\xBF{\"key\":7,\"source\":\"$(a) 音.wav\",\"target\":\"x\"}\r\n\r\n"
            "{\"source\":\"b.wav\",\"target\":42}"),
      {});
  ASSERT_EQ(corpus.size(), 2);
  EXPECT_EQ(corpus[0].key, "7");
  EXPECT_EQ(corpus[0].audio, folder() / "$(a) 音.wav");
  EXPECT_EQ(corpus[1].audio, folder() / "b.wav");
  EXPECT_EQ(corpus[1].text, "42");
  EXPECT_THAT(corpus[1].where, testing::EndsWith("m.jsonl:3"));
}

TEST_F(Manifest, ABadLineIsNamed) {
  for (const char* line :
       {"{", "[]", R"({"source":"/a"})", R"({"target":"x"})", R"({"source":"/a","target":" "})",
        R"({"source":"/a","target":["x"]})", R"({"source":"https://example.org/a","target":"x"})",
        R"({"source":"absent.wav","target":"x"})"}) {
    EXPECT_THAT([&] { asr::read_manifest(write("m.jsonl", std::string("\n") + line), {}); },
                refuses("m.jsonl:2: "))
        << line;
  }
}

}  // namespace
}  // namespace shardvox::tests
