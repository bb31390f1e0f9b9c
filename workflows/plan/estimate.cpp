#include "workflows/plan/estimate.h"

#include <ranges>

#include "engine/base/heartbeat.h"
#include "engine/nn/product.h"
#include "engine/zero/schedule.h"
#include "workflows/transcribe/decoding_peak.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kHostProgram = 180 * kMiB;  // measured on `toy`
constexpr int64_t kOneDnn = 100 * kMiB;       // measured too: a CPU's 16-bit products bring it in
constexpr int64_t kStepsInTrainer = 2;  // the one that runs, and the one whose loss is still unread

bool cpu_widens(at::ScalarType type) {
  return nn::product_type(at::empty({0}, type)) != type;
}

int64_t host_program_bytes(at::ScalarType type) {
  return kHostProgram + (type == at::kFloat || cpu_widens(type) ? 0 : kOneDnn);
}

data::Load sum_of(const std::vector<data::Load>& loads) {
  data::Load sum{};
  for (const data::Load& load : loads) {
    sum.cost += load.cost;
    sum.seconds += load.seconds;
  }
  return sum;
}

/// For each walk of the schedule, the cost of the busiest rank.
std::vector<double> busiest_costs(const TeamStep& step, const RunConfig& config) {
  const data::StepPlan plan =
      data::plan_step(step.loads, step.ranks, config.data.micro_batch_seconds);
  const bool walks_once = config.train.zero.unit_major;
  std::vector costs(walks_once ? 1 : plan.size(), std::vector<double>(step.ranks));
  for (std::size_t round = 0; round < plan.size(); ++round) {
    for (int rank = 0; rank < step.ranks; ++rank) {
      for (const int64_t index : plan[round][rank])
        costs[walks_once ? 0 : round][rank] += step.loads[index].cost;
    }
  }
  std::vector<double> busiest;
  std::ranges::transform(costs, std::back_inserter(busiest),
                         [](const std::vector<double>& ranks) { return std::ranges::max(ranks); });
  return busiest;
}

/// The user's rates, then the card's own, then typical ones.
comm::Rates rates_for(comm::Rates given, const Hardware& hardware, at::ScalarType type) {
  constexpr double kShareOfPeak = 0.57;  // assumed, for large products
  const bool has_16_bit_products = type != at::kFloat && (hardware.cuda || !cpu_widens(type));
  if (given.flops == 0 && has_16_bit_products) given.flops = kShareOfPeak * hardware.peak_flops;
  return given.completed(hardware.cuda, has_16_bit_products);
}

/// Files that fit beside the run stay in the page cache.
double uncached_share(const Estimate& estimate, const zero::Partition& partition,
                      const Hardware& hardware) {
  int64_t in_files = estimate.state.disk.total();
  for (std::size_t block = 0; block < partition.blocks.size(); ++block) {
    if (zero::is_streamed(partition.config, partition.blocks[block]))
      in_files += partition.parameter_format(block).bytes(partition.parameter_range(block).count);
  }
  const int64_t taken = hardware.cuda ? estimate.host_bytes() : estimate.peak();
  return in_files <= hardware.usable_host_memory() - taken ? 0 : 1;
}

}  // namespace

Estimator::Estimator(const OpenRun& run, Hardware hardware)
    : llm_(*run.llm),
      hardware_(hardware),
      samples_(run, hardware.placement.ranks),
      row_groups_(plan_row_groups(run.bound.config, run.data.train.corpus, run.data.valid,
                                  samples_.steps, hardware.placement.ranks)) {
  const RunConfig& config = run.bound.config;
  if (!config.decode_validation) return;
  DecodeConfig largest = config.decode;
  if (hardware.cuda) largest.batch_size = std::max(largest.batch_size, kLargestGpuBatch);
  // A GPU's batch is chosen by this, so it must hold however the ranks share out the utterances.
  const int ranks = hardware.cuda ? 1 : hardware.placement.ranks;
  for (const DataSet& set : run.data.valid)
    longest_decoded_.push_back(longest_examples(set.corpus.all(), llm_, largest, ranks));
}

double Estimator::seconds_per_rank() const {
  double most = 0;
  for (const TeamStep& step : samples_.heaviest)
    most = std::max(most, sum_of(step.loads).seconds / step.ranks);
  return most;
}

double Estimator::longest_seconds() const {
  double longest = 0;
  for (const TeamStep& step : samples_.heaviest)
    longest = std::max(longest, std::ranges::max(step.loads, {}, &data::Load::seconds).seconds);
  return longest;
}

double Estimator::seconds_to_fill_a_gpu(const Estimate& estimate) const {
  constexpr double kVisitsOfAUnit = 2;  // forward and backward
  const auto units = static_cast<double>(llm_.model().units().size());
  const double host_seconds = units * kVisitsOfAUnit * zero::kSecondsToLaunchAVisit;
  const double audio_per_gpu_second = seconds_per_rank() / estimate.time.compute;
  return host_seconds * audio_per_gpu_second;
}

data::Load Estimator::MicroBatches::load() const {
  std::vector<data::Load> own;
  for (const int64_t index : indices | std::views::join) own.push_back(step->loads[index]);
  return sum_of(own);
}

Estimator::Extremes Estimator::extremes_of(const std::vector<TeamStep>& steps,
                                           const RunConfig& config) const {
  Extremes found;
  double longest = -1;
  const auto consider = [&](const MicroBatches& together) {
    const data::Load load = together.load();
    if (load.cost > found.most_work.load().cost) found.most_work = together;
    if (load.seconds > found.most_audio.load().seconds) found.most_audio = together;
    for (const int64_t index : together.indices | std::views::join) {
      if (together.step->loads[index].seconds <= longest) continue;
      longest = together.step->loads[index].seconds;
      found.with_longest = together;
    }
  };
  const bool unit_major = config.train.zero.unit_major;
  for (const TeamStep& step : steps) {
    const data::StepPlan plan =
        data::plan_step(step.loads, step.ranks, config.data.micro_batch_seconds);
    found.rounds = std::max(found.rounds, std::ssize(plan));
    for (int rank = 0; rank < step.ranks; ++rank) {
      MicroBatches all_rounds{&step};
      for (const auto& round : plan) {
        all_rounds.indices.push_back(round[rank]);
        if (!unit_major) consider({&step, {round[rank]}});
      }
      if (unit_major) consider(all_rounds);
      found.feature_bytes = std::max(found.feature_bytes, feature_bytes(all_rounds));
    }
  }
  return found;
}

const zero::RehearsedRound& Estimator::rehearse(const MicroBatches& together,
                                                const zero::Partition& partition,
                                                bool train) const {
  const std::vector<bool> recomputed =
      train ? zero::plan_recomputation(llm_.model(), partition.config) : std::vector<bool>();
  const std::tuple key{together, recomputed, partition.type};
  if (const auto found = rehearsed_.find(key); found != rehearsed_.end()) return found->second;

  std::vector<std::unique_ptr<nn::Batch>> batches;
  for (const std::vector<int64_t>& indices : together.indices) {
    std::vector<Example> examples;
    examples.reserve(indices.size());
    for (const int64_t index : indices) examples.push_back(together.step->examples[index]);
    if (!examples.empty()) batches.push_back(llm_.collate(examples, at::kMeta));
  }
  return rehearsed_[key] = zero::rehearse_round(llm_.model(), partition, batches, train);
}

int64_t Estimator::activation_bytes(const Extremes& extremes, const zero::Partition& partition,
                                    bool train) const {
  return std::max({rehearse(extremes.most_work, partition, train).peak_bytes,
                   rehearse(extremes.most_audio, partition, train).peak_bytes,
                   rehearse(extremes.with_longest, partition, train).peak_bytes});
}

int64_t Estimator::feature_bytes(const MicroBatches& batches) const {
  int64_t elements = 0;
  for (const int64_t index : batches.indices | std::views::join)
    elements += element_count(llm_.feature_shape(batches.step->examples[index]));
  return elements * int64_t{sizeof(float)};
}

void Estimator::add_decoding(const RunConfig& config, const zero::Partition& partition,
                             Estimate& estimate) const {
  int64_t& working = decoding_bytes_[{config.decode.batch_size, partition.type}];
  if (working == 0)
    working = measure_decoding_peak(longest_decoded_, llm_, config.decode, partition);
  estimate.decoding = working + estimate.state.gathered_inference_buffers;
  const bool fits = estimate.peak() <= std::max(usable_memory(config), estimate.training_peak());
  estimate.gathers_once = config.gather_for_validation.value_or(fits);
  if (!estimate.gathers_once) estimate.decoding = working + estimate.state.inference_buffers;
}

void Estimator::add_time(const RunConfig& config, const zero::Partition& partition,
                         const MicroBatches& rehearsed, Estimate& estimate) const {
  const double rehearsed_cost = rehearsed.load().cost;
  const auto steps = static_cast<double>(samples_.typical.size());
  double mean_cost = 0;
  double busiest_cost = 0;
  double rounds = 0;
  for (const TeamStep& step : samples_.typical) {
    mean_cost += sum_of(step.loads).cost / step.ranks / steps;
    for (const double cost : busiest_costs(step, config)) {
      busiest_cost += cost / steps;
      rounds += 1 / steps;
    }
  }
  const int64_t whole_rounds = std::llround(rounds);
  const double round_cost = busiest_cost / static_cast<double>(whole_rounds);
  const zero::StepWork work{.visits = rehearse(rehearsed, partition, /*train=*/true).visits,
                            .rounds = std::vector(whole_rounds, round_cost / rehearsed_cost),
                            .uncached_share = uncached_share(estimate, partition, hardware_)};
  estimate.time = zero::estimate_step_time(llm_.model(), partition, work,
                                           rates_for(config.rates, hardware_, partition.type));
  estimate.balance = mean_cost / busiest_cost;
  for (const nn::Work& visit : work.visits)
    estimate.flop += (visit.product_flop + visit.attention_flop) * mean_cost / rehearsed_cost;
}

Estimate Estimator::operator()(const RunConfig& config) const {
  heartbeat();
  const zero::Partition partition(llm_.model(), config.train.zero, hardware_.cuda, /*own_rank=*/0,
                                  hardware_.placement);

  // Rehearsing takes time, so only the micro-batches with the most work or audio are rehearsed.
  const Extremes trained = extremes_of(samples_.heaviest, config);
  Estimate estimate{.state = {llm_.model(), partition, trained.rounds},
                    .rounds = trained.rounds,
                    .levels = partition.levels};
  estimate.activations = activation_bytes(trained, partition, /*train=*/true);
  int64_t features = trained.feature_bytes;
  const Extremes validated = extremes_of(samples_.heaviest_validated, config);
  if (validated.most_audio.load().seconds > trained.most_audio.load().seconds) {
    estimate.activations =
        std::max(estimate.activations, activation_bytes(validated, partition, /*train=*/false));
    features = std::max(features, validated.feature_bytes);
  }

  const int64_t most_loaded = config.data.workers + kStepsInTrainer;
  const int64_t steps_loaded = std::min(most_loaded, config.train.max_steps.value_or(most_loaded));
  estimate.gpu_libraries = zero::gpu_library_bytes(partition);
  estimate.loading = row_groups_.bytes + augmentation_bytes(config, longest_seconds());
  estimate.program = (hardware_.cuda ? estimate.gpu_libraries
                                     : host_program_bytes(partition.type) + estimate.loading) +
                     steps_loaded * features;
  if (!longest_decoded_.empty()) add_decoding(config, partition, estimate);
  add_time(config, partition, trained.most_work, estimate);
  return estimate;
}

}  // namespace shardvox::asr
