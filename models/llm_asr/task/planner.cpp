#include "models/llm_asr/task/planner.h"

#include "engine/base/log.h"

namespace shardvox::asr {
namespace {

using Overrides = std::vector<std::string>;

/// A way to hold fewer activations.
struct ActivationSaving {
  int micro_batches;
  bool recompute;
};

constexpr int kAnUtteranceEach = 1000;  // more micro-batches than a rank has utterances
// Cheapest first: a micro-batch costs a round of collectives, and recomputation a forward pass.
constexpr std::array<ActivationSaving, 6> kActivationSavings{
    {{1, false}, {2, false}, {4, false}, {1, true}, {4, true}, {kAnUtteranceEach, true}}};

/// Ways to hold less state, in groups from the cheapest. A later group costs more than any way of
/// holding fewer activations does.
std::vector<std::vector<Overrides>> state_savings(bool cuda) {
  std::vector<std::vector<Overrides>> groups{{{}, {"zero.stage=2"}, {"zero.stage=3"}}};
  for (const std::string place : {"cpu", "disk"}) {
    if (place == "cpu" && !cuda) continue;
    const std::string optimizer = "zero.offload_optimizer=" + place;
    const std::string parameters = "zero.offload_parameters=" + place;
    groups.push_back({Overrides{"zero.stage=3", optimizer}});
    groups.push_back({Overrides{"zero.stage=3", optimizer, parameters}});
  }
  return groups;
}

/// Every combination, fastest first. `seconds` is the audio that a rank now holds at once.
std::vector<Overrides> candidates(bool cuda, double seconds) {
  std::vector<Overrides> all;
  for (const std::vector<Overrides>& group : state_savings(cuda)) {
    for (const auto& [micro_batches, recompute] : kActivationSavings) {
      for (Overrides overrides : group) {
        if (micro_batches > 1)
          overrides.push_back(
              fmt::format("data.micro_batch_seconds={}", std::ceil(seconds / micro_batches)));
        if (recompute) overrides.emplace_back("train.recompute=true");
        all.push_back(overrides);
      }
    }
  }
  return all;
}

/// Ways for valid.decode to hold less, from the cheapest. Training takes most of a run's time, so
/// all of them are tried before training is slowed.
std::vector<Overrides> decoding_savings(const RunConfig& config) {
  constexpr int64_t kSmallBatch = 4;
  std::vector<Overrides> savings{{}};
  if (!config.decode_validation) return savings;
  const std::string small_batch = fmt::format("decode.batch_size={}", kSmallBatch);
  const bool can_shrink = config.decode.batch_size > kSmallBatch;
  if (can_shrink) savings.push_back({small_batch});
  if (!config.train.zero.shards_parameters()) return savings;
  savings.push_back({"valid.gather=false"});
  if (can_shrink) savings.push_back({"valid.gather=false", small_batch});
  return savings;
}

RunConfig with(RunConfig config, const Overrides& overrides) {
  Settings settings;
  config.describe(settings);
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  return config;
}

std::string size(int64_t bytes) {
  return log::bytes(static_cast<double>(bytes));
}

void log_memory(const Estimate& estimate, comm::Runtime& runtime) {
  const int64_t room = Hardware::of(runtime).memory;
  const int64_t host_room = device::host_memory_limit_bytes() / runtime.job.local_size();
  log::info("expected peak memory per rank: {} of {}", size(estimate.peak()), size(room));
  if (estimate.peak() > room)
    log::warn("this run will probably not fit. {}", estimate.state.advice(kMemoryAdvice));
  if (estimate.state.host.total() > host_room)
    log::warn("a rank offloads {} and has {} of host memory; offload to `disk` instead",
              size(estimate.state.host.total()), size(host_room));
}

void warn_of_idle_gpu(const Estimator& estimator, const Estimate& estimate) {
  const double seconds = estimator.seconds_per_rank() / static_cast<double>(estimate.rounds);
  const double wanted = estimator.seconds_to_fill_a_gpu();
  if (seconds >= wanted) return;
  log::warn(
      "a rank gets about {:.0f} s of audio at a time, so its GPU will probably wait for the host; "
      "this model wants about {:.0f} s. {}",
      seconds, wanted,
      estimate.rounds > 1 ? "Raise data.micro_batch_seconds, if memory allows"
                          : "Raise data.batch_seconds or data.batch_size, or use fewer GPUs");
}

}  // namespace

std::vector<Estimate> estimate_stages(const RunConfig& config, const Estimator& estimator) {
  std::vector<Estimate> stages;
  for (const int64_t stage : {0, 1, 2, 3}) {
    RunConfig changed = config;
    zero::Config& zero = changed.train.zero;
    zero.stage = stage;
    if (!zero.shards_parameters()) zero.offload_parameters = zero::Offload::none;
    stages.push_back(estimator(changed));
  }
  return stages;
}

Fit cheapest_fit(const RunConfig& config, const Estimator& estimator, int64_t memory) {
  double seconds = estimator.seconds_per_rank();
  if (config.data.micro_batch_seconds > 0)
    seconds = std::min(seconds, config.data.micro_batch_seconds);

  int64_t least = std::numeric_limits<int64_t>::max();
  for (const Overrides& overrides : candidates(estimator.cuda(), seconds)) {
    const RunConfig changed = with(config, overrides);
    if (changed.train.zero.stage < config.train.zero.stage) continue;
    for (Overrides both : decoding_savings(changed)) {
      const int64_t peak = estimator(with(changed, both)).peak();
      both.insert(both.begin(), overrides.begin(), overrides.end());
      if (peak <= memory) return {.fits = true, .settings = both, .peak = peak};
      least = std::min(least, peak);
    }
  }
  return {.fits = false, .peak = least};
}

void log_forecast(const Estimate& estimate, const Estimator& estimator, comm::Runtime& runtime) {
  log_memory(estimate, runtime);
  if (estimator.cuda()) warn_of_idle_gpu(estimator, estimate);
}

Json to_json(const Estimate& estimate) {
  Json figures = estimate.state.to_json();
  figures.update({{"peak_memory_bytes", estimate.peak()},
                  {"buffer_bytes", estimate.state.buffers},
                  {"activation_bytes", estimate.activations},
                  {"decoding_bytes", estimate.decoding},
                  {"program_bytes", estimate.program},
                  {"bytes_sent_per_step", estimate.state.sent(estimate.rounds)}});
  return figures;
}

Json to_json(const Fit& fit) {
  Json figures{{"fits", fit.fits}, {"peak_memory_bytes", fit.peak}};
  if (fit.fits) figures["settings"] = fit.settings;
  return figures;
}

}  // namespace shardvox::asr
