#include "models/llm_asr/task/estimate.h"

#include <ranges>
#include "engine/nn/product.h"
#include "engine/zero/activation_peak.h"
#include "engine/zero/schedule.h"
#include "models/llm_asr/task/rank_decoder.h"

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

/// The first batch of rank 0, which starts with the longest.
std::vector<Example> first_decoded(const data::Corpus& corpus, const SpeechLlm& llm,
                                   const DecodeConfig& decode, int ranks) {
  std::vector<data::Item> items(corpus.pool().items.begin(), corpus.pool().items.end());
  std::ranges::stable_sort(items, std::greater{}, [](data::Item item) { return item.samples; });
  std::vector<Example> examples;
  for (std::size_t i = 0; i < items.size() && std::ssize(examples) < decode.batch_size;
       i += ranks) {
    data::Utterance utterance = corpus.at(items[i]);
    utterance.samples = std::min(utterance.samples, decode.piece_samples());
    examples.push_back({utterance, llm.prompt().for_decoding(utterance)});
    examples.back().padding = decode.padding_samples();
  }
  return examples;
}

/// Those that are read ahead, and those of the group that joins.
int64_t samples_in_hand(const std::vector<std::vector<Example>>& sets, const DecodeConfig& decode) {
  const int64_t count = (RankDecoder::kReadingsAhead + 1) * decode.group_size();
  int64_t most = 0;
  for (const std::vector<Example>& examples : sets) {
    int64_t samples = 0;
    for (const Example& example : examples | std::views::take(count))
      samples += example.utterance.samples;
    most = std::max(most, samples);
  }
  return most;
}

void rehearse_decoding(const SpeechLlm& llm, const DecodeConfig& decode,
                       std::span<const Example> examples) {
  const Forward forward = [&](nn::UnitRange units, const SpeechBatch& batch,
                              nn::Activations input) {
    return llm.model().forward(units, std::move(input), batch);
  };
  RunningBatch running(llm, decode, forward);
  while (!examples.empty() && running.size() + decode.group_size() <= decode.batch_size) {
    const int64_t count = std::min(decode.group_size(), std::ssize(examples));
    std::vector<Example> group(examples.begin(), examples.begin() + count);
    examples = examples.subspan(count);
    const std::unique_ptr<SpeechBatch> batch = llm.collate(group, at::kMeta);
    running.rehearse_join(group, *batch, forward(llm.audio_units(), *batch, {}));
  }
  running.rehearse_step();
}

}  // namespace

Hardware Hardware::of(const comm::Runtime& runtime) {
  const bool cuda = runtime.device->torch().is_cuda();
  const int ranks_on_device = cuda ? 1 : runtime.job.local_size();
  return {cuda, runtime.job.size(), runtime.device->memory_limit_bytes() / ranks_on_device};
}

int64_t Hardware::usable_memory() const {
  constexpr double kUsableShare = 0.8;
  return static_cast<int64_t>(kUsableShare * static_cast<double>(memory));
}

Estimator::Estimator(const RunConfig& config, const SpeechLlm& llm, const ExampleMaker& examples,
                     const data::Epoch& first_epoch, const std::vector<DataSet>& valid,
                     Hardware hardware)
    : config_(config), llm_(llm), hardware_(hardware) {
  for (const DataSet& set : valid) {
    if (config.decode_validation)
      longest_validated_.push_back(first_decoded(set.corpus, llm, config.decode, hardware.ranks));
  }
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
  return seconds / hardware_.ranks;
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

int64_t Estimator::decoding_bytes(const DecodeConfig& decode,
                                  const zero::Partition& partition) const {
  int64_t& bytes = measured_decoding_[decode.batch_size];
  if (bytes > 0) return bytes;
  bytes = zero::measure_inference_peak(partition, [&] {
    for (const std::vector<Example>& examples : longest_validated_)
      rehearse_decoding(llm_, decode, examples);
  });
  if (!cuda()) bytes += samples_in_hand(longest_validated_, decode) * int64_t{sizeof(float)};
  return bytes;
}

void Estimator::add_decoding(const RunConfig& changed, const zero::Partition& partition,
                             Estimate& estimate) const {
  const int64_t working = decoding_bytes(changed.decode, partition);
  estimate.decoding = working + estimate.state.gathered_inference_buffers;
  const bool fits =
      estimate.peak() <= std::max(hardware_.usable_memory(), estimate.training_peak());
  estimate.gathers_once = changed.gather_for_validation.value_or(fits);
  if (!estimate.gathers_once) estimate.decoding = working + estimate.state.inference_buffers;
}

Estimate Estimator::operator()(const RunConfig& changed) const {
  const zero::Config& zero = changed.train.zero;
  const int ranks = hardware_.ranks;
  const zero::Partition partition(llm_.model(), zero, cuda(), /*own_rank=*/0, ranks);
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

    const data::StepPlan plan = data::plan_step(loads, ranks, changed.data.micro_batch_seconds);
    estimate.rounds = std::max(estimate.rounds, std::ssize(plan));
    for (int rank = 0; rank < ranks; ++rank) {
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
      (cuda() ? kGpuProgram : host_program_bytes(partition.type)) + steps_loaded * features;
  if (!longest_validated_.empty()) add_decoding(changed, partition, estimate);
  return estimate;
}

}  // namespace shardvox::asr
