#include "models/llm_asr/task/estimate.h"

#include "engine/nn/linear.h"
#include "engine/nn/product.h"
#include "engine/zero/schedule.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kHostProgram = 180 * kMiB;  // measured on `toy`
constexpr int64_t kOneDnn = 100 * kMiB;       // measured too: a CPU's 16-bit products bring it in
constexpr int64_t kGpuProgram = 1024 * kMiB;  // an allowance for CUDA's context and NCCL's buffers
constexpr std::size_t kStepsExamined = 4;

bool cpu_widens(at::ScalarType type) {
  return nn::product_type(at::empty({0}, type)) != type;
}

int64_t host_program_bytes(at::ScalarType type) {
  return kHostProgram + (type == at::kFloat || cpu_widens(type) ? 0 : kOneDnn);
}

/// The largest matrix, which a CPU without 16-bit products copies to fp32.
int64_t widened_bytes(const nn::Model& model) {
  int64_t largest = 0;
  for (const auto& linear : model.linears())
    largest =
        std::max(largest, element_count(linear->inputs()) * linear->column(linear->parts().size()));
  return 4 * largest;
}

}  // namespace

Estimator::Estimator(const RunConfig& config, const SpeechLlm& llm, const data::Corpus& corpus,
                     const data::Epoch& first_epoch, bool cuda, int ranks)
    : config_(config), llm_(llm), cuda_(cuda), ranks_(ranks) {
  const int64_t steps = std::clamp(config.train.max_steps.value_or(first_epoch.size()), int64_t{1},
                                   first_epoch.size());
  std::multimap<int64_t, int64_t, std::greater<>> by_audio;
  for (int64_t step = 0; step < steps; ++step) {
    int64_t samples = 0;
    for (const data::Item item : first_epoch[step]) samples += item.samples;
    by_audio.emplace(samples, step);
    if (by_audio.size() > kStepsExamined) by_audio.erase(std::prev(by_audio.end()));
  }
  for (const auto& [samples, step] : by_audio) {
    Batch& batch = heaviest_.emplace_back();
    for (const data::Item item : first_epoch[step]) {
      const data::Utterance utterance = corpus.at(item);
      batch.push_back({utterance, llm.prompt().for_training(utterance)});
    }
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

int64_t Estimator::activation_bytes(const std::vector<Batch>& together,
                                    const zero::Partition& partition) const {
  const auto& units = llm_.model().units();
  const std::vector<bool> recomputed = zero::plan_recomputation(llm_.model(), partition.config);
  const int64_t element = zero::Format{partition.type}.bytes(1);
  const bool widens = !cuda_ && cpu_widens(partition.type);
  std::vector<std::vector<UnitMemory>> batches;
  batches.reserve(together.size());
  for (const Batch& batch : together) batches.push_back(llm_.memory_of(batch, cuda_));

  int64_t kept = 0;
  int64_t peak = 0;
  bool tracked = false;
  for (std::size_t unit = 0; unit < units.size(); ++unit) {
    tracked = tracked || std::ranges::any_of(units[unit].uses, [](const nn::Unit::Use& use) {
                return use.parameter->trainable;
              });
    for (const auto& batch : batches) {
      const UnitMemory& own = batch[unit];
      // Without a graph there is no backward pass to work on, and some of the rest is freed early.
      const int64_t live = tracked ? own.saved + own.working : std::max(own.saved, own.working);
      peak = std::max(peak, kept + element * live + (widens ? 4 * own.working : 0));
      if (tracked) kept += element * (recomputed[unit] ? own.input : own.saved);
    }
  }
  return peak + (widens ? widened_bytes(llm_.model()) : 0);
}

Estimate Estimator::operator()(const zero::Config& zero, double micro_batch_seconds) const {
  const zero::Partition partition(llm_.model(), zero, cuda_, 0, ranks_);
  Estimate estimate{{llm_.model(), partition}};
  int64_t features = 0;
  for (const Batch& step : heaviest_) {
    std::vector<data::Load> loads;
    for (const Example& example : step) loads.push_back(llm_.load_of(example));
    const data::StepPlan plan = data::plan_step(loads, ranks_, micro_batch_seconds);
    estimate.rounds = std::max(estimate.rounds, std::ssize(plan));
    for (int rank = 0; rank < ranks_; ++rank) {
      std::vector<Batch> held;
      int64_t own_features = 0;
      for (const auto& round : plan) {
        if (!zero.unit_major) held.clear();
        Batch& batch = held.emplace_back();
        for (const int64_t place : round[rank])
          own_features +=
              4 * llm_.tower().feature_elements(batch.emplace_back(step[place]).utterance.samples);
        if (!zero.unit_major || &round == &plan.back())
          estimate.activations = std::max(estimate.activations, activation_bytes(held, partition));
      }
      features = std::max(features, own_features);
    }
  }
  estimate.program = (cuda_ ? kGpuProgram : host_program_bytes(partition.type)) +
                     (config_.data.workers + 2) * features;
  return estimate;
}

}  // namespace shardvox::asr
