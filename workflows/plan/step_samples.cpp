#include "workflows/plan/step_samples.h"

#include "engine/base/heartbeat.h"

#include <ranges>

namespace shardvox::asr {
namespace {

constexpr std::size_t kHeaviestKept = 4;
constexpr int64_t kTypicalSteps = 8;
// Past either of these, more epochs would take long to draw and show little that is new.
constexpr int64_t kMostEpochs = 100;
constexpr int64_t kMostUtterances = 20'000'000;

struct Share {
  int ranks = 1;
  std::vector<data::Item> items;
};

/// Keeps the teams' shares that need the most memory.
class HeaviestShares {
 public:
  HeaviestShares(const ExampleMaker& maker, int ranks) : maker_(maker), ranks_(ranks) {}

  void consider(std::span<const data::Item> batch) {
    for (int number = 0; number < data::Team(0, ranks_).count(); ++number) {
      const data::Team team(number, ranks_);
      const Share share{team.size(), team.share_of(batch)};
      if (share.items.empty()) continue;
      by_audio_.try_emplace(maker_.most_samples(share.items) / share.ranks, share);
      if (by_audio_.size() > kHeaviestKept) by_audio_.erase(std::prev(by_audio_.end()));
      const int64_t longest = std::ranges::max(share.items, {}, &data::Item::samples).samples;
      if (longest <= longest_samples_) continue;
      longest_samples_ = longest;
      with_longest_ = share;
    }
  }

  std::vector<Share> shares() const {
    const auto heaviest = by_audio_ | std::views::values;
    std::vector<Share> all(heaviest.begin(), heaviest.end());
    all.push_back(with_longest_);
    return all;
  }

 private:
  const ExampleMaker& maker_;
  int ranks_;
  std::map<int64_t, Share, std::greater<>> by_audio_;
  int64_t longest_samples_ = -1;
  Share with_longest_;
};

TeamStep step_of(int ranks, std::vector<Example> examples, const SpeechLlm& llm) {
  TeamStep step{ranks, std::move(examples)};
  for (const Example& example : step.examples) step.loads.push_back(llm.load_of(example));
  return step;
}

std::vector<TeamStep> typical_steps(const data::Epoch& epoch, int64_t steps,
                                    const ExampleMaker& maker, const SpeechLlm& llm, int ranks) {
  const data::Team team(0, ranks);
  const int64_t count = std::min(steps, kTypicalSteps);
  std::vector<TeamStep> typical;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t step = i * steps / count;
    typical.push_back(
        step_of(team.size(),
                maker.for_step(epoch[step], /*key=*/step, /*steps_left=*/INT64_MAX, team), llm));
  }
  return typical;
}

/// Goes through the run's batches, and returns how many there are.
int64_t scan_run(const RunConfig& config, const data::Corpus& corpus, HeaviestShares& heaviest) {
  const train::Config& train = config.train;
  const int64_t most_steps = std::max<int64_t>(1, train.max_steps.value_or(INT64_MAX));
  const int64_t epochs =
      std::max<int64_t>(1, train.epochs.value_or(train.max_steps ? INT32_MAX : 1));
  const int64_t scanned =
      std::clamp<int64_t>(kMostUtterances / corpus.size(), 1, std::min(epochs, kMostEpochs));
  int64_t steps = 0;
  for (int64_t number = 0; number < scanned && steps < most_steps; ++number) {
    heartbeat();
    const data::Epoch epoch(corpus.pool(), config.data, config.seed, number);
    for (int64_t batch = 0; batch < epoch.size() && steps < most_steps; ++batch, ++steps)
      heaviest.consider(epoch[batch]);
  }
  return steps == most_steps ? steps : std::min(most_steps, steps * epochs / scanned);
}

}  // namespace

StepSamples::StepSamples(const OpenRun& run, int ranks) {
  const RunConfig& config = run.bound.config;
  const SpeechLlm& llm = *run.llm;
  const ExampleMaker& maker = run.examples;
  const data::Corpus& corpus = run.data.train.corpus;
  HeaviestShares trained(maker, ranks);
  steps = scan_run(config, corpus, trained);
  for (const Share& share : trained.shares()) {
    for (std::vector<Example>& form : maker.heaviest_forms(share.items))
      heaviest.push_back(step_of(share.ranks, std::move(form), llm));
  }
  const data::Epoch first(corpus.pool(), config.data, config.seed, 0);
  typical = typical_steps(first, std::min(steps, first.size()), maker, llm, ranks);

  for (const DataSet& set : run.data.valid) {
    HeaviestShares validated(maker, ranks);
    const data::Epoch batches = set.batches_in_order(config.data);
    for (int64_t batch = 0; batch < batches.size(); ++batch) validated.consider(batches[batch]);
    for (const Share& share : validated.shares())
      heaviest_validated.push_back(
          step_of(share.ranks, plain_examples(llm, set.corpus, share.items), llm));
  }
}

}  // namespace shardvox::asr
