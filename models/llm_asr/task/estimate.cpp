#include "models/llm_asr/task/estimate.h"

#include <ranges>
#include "engine/nn/product.h"
#include "engine/zero/activation_peak.h"
#include "engine/zero/schedule.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kHostProgram = 180 * kMiB;  // measured on `toy`
constexpr int64_t kOneDnn = 100 * kMiB;       // measured too: a CPU's 16-bit products bring it in
constexpr int64_t kGpuProgram = 1024 * kMiB;  // an allowance for CUDA's context and NCCL's buffers
constexpr std::size_t kStepsExamined = 4;
constexpr int64_t kStepsInTrainer = 2;  // the one that runs, and the one whose loss is still unread

data::Load sum_of(const std::vector<data::Load>& loads,
                  const std::vector<std::vector<int64_t>>& places) {
  data::Load sum{};
  for (const int64_t place : places | std::views::join) {
    sum.cost += loads[place].cost;
    sum.seconds += loads[place].seconds;
  }
  return sum;
}

bool cpu_widens(at::ScalarType type) {
  return nn::product_type(at::empty({0}, type)) != type;
}

int64_t host_program_bytes(at::ScalarType type) {
  return kHostProgram + (type == at::kFloat || cpu_widens(type) ? 0 : kOneDnn);
}

}  // namespace

Estimator::Estimator(const RunConfig& config, const SpeechLlm& llm, const ExampleMaker& examples,
                     const data::Epoch& first_epoch, bool cuda, int ranks)
    : config_(config), llm_(llm), cuda_(cuda), ranks_(ranks) {
  const int64_t steps = std::clamp(config.train.max_steps.value_or(first_epoch.size()), int64_t{1},
                                   first_epoch.size());
  std::multimap<int64_t, int64_t, std::greater<>> by_audio;
  for (int64_t step = 0; step < steps; ++step) {
    by_audio.emplace(examples.most_samples(first_epoch[step]), step);
    if (by_audio.size() > kStepsExamined) by_audio.erase(std::prev(by_audio.end()));
  }
  for (const auto& [samples, step] : by_audio) {
    std::ranges::move(examples.heaviest_forms(first_epoch[step]), std::back_inserter(heaviest_));
  }
}

double Estimator::seconds_per_rank() const {
  double seconds = 0;
  for (const Example& example : heaviest_.front()) seconds += llm_.load_of(example).seconds;
  return seconds / ranks_;
}

double Estimator::seconds_to_fill_a_gpu() const {
  // An estimate, not a measurement: a host needs some 0.2 ms to launch a unit's two passes, and an
  // A100 does this many multiply-adds in that time.
  constexpr double kMultiplyAddsPerUnit = 25e9;
  data::Load total{};
  for (const Example& example : heaviest_.front()) {
    const data::Load load = llm_.load_of(example);
    total.cost += load.cost;
    total.seconds += load.seconds;
  }
  const auto units = static_cast<double>(llm_.model().units().size());
  return kMultiplyAddsPerUnit * units / (total.cost / total.seconds);
}

int64_t Estimator::activation_bytes(const MicroBatches& together,
                                    const zero::Partition& partition) const {
  const std::pair key{together, zero::plan_recomputation(llm_.model(), partition.config)};
  if (const auto found = measured_.find(key); found != measured_.end()) return found->second;

  std::vector<std::unique_ptr<nn::Batch>> batches;
  for (const std::vector<int64_t>& places : together.places) {
    std::vector<Example> examples;
    examples.reserve(places.size());
    for (const int64_t place : places) examples.push_back(heaviest_[together.step][place]);
    if (!examples.empty()) batches.push_back(llm_.collate(examples, at::kMeta));
  }
  const int64_t bytes = zero::measure_activation_peak(llm_.model(), partition, batches);
  measured_.emplace(key, bytes);
  return bytes;
}

int64_t Estimator::feature_bytes(const MicroBatches& batches) const {
  int64_t elements = 0;
  for (const int64_t place : batches.places | std::views::join) {
    elements += element_count(llm_.feature_shape(heaviest_[batches.step][place]));
  }
  return elements * int64_t{sizeof(float)};
}

Estimate Estimator::operator()(const zero::Config& zero, double micro_batch_seconds) const {
  const zero::Partition partition(llm_.model(), zero, cuda_, /*own_rank=*/0, ranks_);
  Estimate estimate{{llm_.model(), partition}};

  // Measuring takes time, so only the micro-batches with the most work or audio are measured.
  std::pair<double, MicroBatches> most_work;
  std::pair<double, MicroBatches> most_audio;
  int64_t features = 0;
  for (std::size_t step = 0; step < heaviest_.size(); ++step) {
    std::vector<data::Load> loads;
    for (const Example& example : heaviest_[step]) loads.push_back(llm_.load_of(example));
    const auto consider = [&](const MicroBatches& together) {
      const data::Load load = sum_of(loads, together.places);
      if (load.cost > most_work.first) most_work = {load.cost, together};
      if (load.seconds > most_audio.first) most_audio = {load.seconds, together};
    };

    const data::StepPlan plan = data::plan_step(loads, ranks_, micro_batch_seconds);
    estimate.rounds = std::max(estimate.rounds, std::ssize(plan));
    for (int rank = 0; rank < ranks_; ++rank) {
      MicroBatches all_rounds{step};
      for (const auto& round : plan) {
        all_rounds.places.push_back(round[rank]);
        if (!zero.unit_major) consider({step, {round[rank]}});
      }
      if (zero.unit_major) consider(all_rounds);
      features = std::max(features, feature_bytes(all_rounds));
    }
  }
  estimate.activations = std::max(activation_bytes(most_work.second, partition),
                                  activation_bytes(most_audio.second, partition));
  const int64_t most_loaded = config_.data.workers + kStepsInTrainer;
  const int64_t steps_loaded = std::min(most_loaded, config_.train.max_steps.value_or(most_loaded));
  estimate.program =
      (cuda_ ? kGpuProgram : host_program_bytes(partition.type)) + steps_loaded * features;
  return estimate;
}

}  // namespace shardvox::asr
