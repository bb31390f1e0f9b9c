#include "workflows/plan/planner.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "models/llm_asr/weights/starting_point.h"
#include "workflows/train/speech_task.h"
#include "workflows/transcribe/decoding_peak.h"

namespace shardvox::asr {
namespace {

std::string size(int64_t bytes) {
  return log::bytes(static_cast<double>(bytes));
}

bool offloads(const Estimate& estimate) {
  return estimate.time.offload > 0;
}

/// For its lifetime, the decoder is planned in NF4.
class AsIfQuantised {
 public:
  explicit AsIfQuantised(SpeechLlm& llm) {
    for (nn::Parameter* weight : quantisable_weights(llm.model())) {
      if (weight->trainable) continue;
      codes_.emplace_back(weight, weight->quantisation);
      weight->quantisation = kernels::Quantisation::nf4;
    }
  }
  ~AsIfQuantised() {
    for (const auto& [weight, quantisation] : codes_) weight->quantisation = quantisation;
  }
  AsIfQuantised(const AsIfQuantised&) = delete;
  AsIfQuantised& operator=(const AsIfQuantised&) = delete;

  bool applies() const { return !codes_.empty(); }

 private:
  std::vector<std::pair<nn::Parameter*, kernels::Quantisation>> codes_;
};

void log_memory(const Estimate& estimate, const Hardware& hardware) {
  const int64_t room = hardware.budget > 0 ? hardware.budget : hardware.memory;
  log::info("expected peak memory per rank: {} of {}", size(estimate.peak()), size(room));
  if (estimate.peak() > hardware.memory)
    log::warn("this run will probably not fit. {}", estimate.state.advice(kMemoryAdvice));
  if (estimate.state.host.total() > hardware.host_memory)
    log::warn("a rank offloads {} and has {} of host memory; offload to `disk` instead",
              size(estimate.state.host.total()), size(hardware.host_memory));
}

void warn_of_idle_gpu(const Estimator& estimator, const Estimate& estimate) {
  const double seconds = estimator.seconds_per_rank() / static_cast<double>(estimate.rounds);
  const double wanted = estimator.seconds_to_fill_a_gpu(estimate);
  if (seconds >= wanted) return;
  log::warn(
      "a rank gets about {:.0f} s of audio at a time, so its GPU will probably wait for the host; "
      "this model wants about {:.0f} s. {}",
      seconds, wanted,
      estimate.rounds > 1 ? "Raise data.micro_batch_seconds, if memory allows"
                          : "Raise data.batch_seconds or data.batch_size, or use fewer GPUs");
}

/// Throws InputError if nothing fits a size that the user gave.
MemoryPlan choose_aloud(const RunConfig& config, const Settings& settings, SpeechLlm& llm,
                        const Estimator& estimator) {
  const Hardware& hardware = estimator.hardware();
  MemoryPlan fit = fit_to_budget(config, settings, estimator);
  const std::string advice = lossy_advice(config, llm, estimator, hardware.usable_memory(),
                                          keys_set_by_user(settings), fit);
  if (!fit.fits) {
    const std::string of_row_groups =
        estimator.row_groups_held() == 0 || hardware.cuda
            ? ""
            : fmt::format(", with {} for reading the data, which smaller row groups would lower",
                          size(fit.estimate.loading));
    const std::string cause = fmt::format(
        "train.memory: nothing fits in the {} that a plan may use; the least is {}{}. {}",
        size(hardware.usable_memory()), size(fit.estimate.peak()), of_row_groups,
        advice.empty() ? "Use more memory or ranks, or set fewer of the keys that it chooses"
                       : advice);
    if (hardware.budget > 0) throw InputError("{}", cause);
    log::warn("{}", cause);  // the device has more than a plan may use
  }
  if (fit.settings.empty()) {
    log::info("train.memory: the config is the fastest that fits");
  } else {
    log::info("train.memory chose {}", fmt::join(fit.settings, " "));
  }
  if (fit.fits && !advice.empty()) log::info("{}", advice);
  return fit;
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

std::set<std::string> keys_set_by_user(const Settings& settings) {
  std::set<std::string> given;
  for (const char* key : kSearchedKeys) {
    if (settings.given(key)) given.insert(key);
  }
  return given;
}

MemoryPlan fit_to_budget(const RunConfig& config, const Settings& settings,
                         const Estimator& estimator) {
  return fastest_fit(config, estimator, estimator.hardware().usable_memory(),
                     keys_set_by_user(settings));
}

std::string lossy_advice(const RunConfig& config, SpeechLlm& llm, const Estimator& estimator,
                         int64_t memory, std::set<std::string> fixed, const MemoryPlan& fit) {
  const bool user_offloads = config.train.zero.offload_optimizer != zero::Offload::none ||
                             config.train.zero.offload_parameters != zero::Offload::none;
  if (fit.fits && (user_offloads || !offloads(fit.estimate))) return "";
  if (fit.fits) fixed.insert({"zero.offload_optimizer", "zero.offload_parameters"});
  const auto does_better = [&](const RunConfig& changed) {
    return fastest_fit(changed, estimator, memory, fixed).fits;
  };
  const char* const gain = fit.fits ? "fit with no offload" : "fit";
  const auto sentence = [&](const char* settings) {
    return fmt::format("With {}, which changes the result a little, it would {}", settings, gain);
  };

  RunConfig narrow = config;
  narrow.train.zero.precision = zero::Precision::bf16;
  const bool can_narrow =
      config.train.zero.precision == zero::Precision::fp32 && estimator.hardware().has_bf16;
  if (can_narrow && does_better(narrow)) return sentence("train.precision=bf16");
  const AsIfQuantised quantised(llm);
  if (!quantised.applies()) return "";
  if (does_better(config)) return sentence("model.quantize=nf4");
  if (can_narrow && does_better(narrow)) return sentence("train.precision=bf16 model.quantize=nf4");
  return "";
}

int64_t validation_batch_size(const RunConfig& config, const Settings& settings,
                              const Estimator& estimator) {
  const Hardware& hardware = estimator.hardware();
  if (!hardware.cuda || !config.decode_validation || settings.given("decode.batch_size"))
    return config.decode.batch_size;
  const bool gathers_once = estimator(config).gathers_once;
  return largest_gpu_batch([&](int64_t batch_size) {
    RunConfig changed = config;
    changed.decode.batch_size = batch_size;
    const Estimate estimate = estimator(changed);
    const int64_t room = std::max(hardware.usable_memory(), estimate.training_peak());
    // Gathering for each token costs far more than a larger batch gains.
    return estimate.peak() <= room && (estimate.gathers_once || !gathers_once);
  });
}

void plan_run(RunConfig& config, Settings& settings, SpeechLlm& llm, SpeechTask& task,
              Hardware hardware, comm::Job& job) {
  hardware.budget = std::min(config.budget_bytes(), hardware.memory);
  if (hardware.placement.irregular) log::warn("{}", comm::kIrregularPlacement);
  heartbeat("planning the memory");
  for (const char* key : kSearchedKeys) {
    if (config.memory && !settings.given(key)) settings.leave_open(key);
  }
  if (hardware.cuda && !settings.given("decode.batch_size"))
    settings.leave_open("decode.batch_size");
  const auto apply = [&settings](const std::vector<std::string>& assignments) {
    for (const std::string& assignment : assignments) settings.read_override(assignment);
  };
  const Json plan = Json::parse(job.from_leader([&] {
    const Estimator estimator(config, llm, task.examples(), task.corpus(), task.valid(), hardware);
    std::vector<std::string> chosen;
    if (config.memory) chosen = choose_aloud(config, settings, llm, estimator).settings;
    apply(chosen);
    config.decode.batch_size = validation_batch_size(config, settings, estimator);
    const Estimate estimate = estimator(config);
    log_memory(estimate, hardware);
    if (hardware.cuda) warn_of_idle_gpu(estimator, estimate);
    return dump_json({{"settings", chosen},
                      {"decoding_batch", config.decode.batch_size},
                      {"row_groups", estimator.row_groups_held()},
                      {"gathers_once", estimate.gathers_once}});
  }));
  apply(plan.at("settings"));
  config.decode.batch_size = plan.at("decoding_batch");
  task.set_gathers_once(plan.at("gathers_once"));
  task.reader().row_groups->hold_at_most(plan.at("row_groups"));
  if (hardware.cuda)
    log::info("computing in {}", settings.to_json().at("train.precision").get<std::string>());
}

std::string limit_of(const Estimate& estimate) {
  constexpr double kGoodEfficiency = 0.8;
  if (estimate.efficiency() >= kGoodEfficiency) return "compute";
  const zero::StepTime& time = estimate.time;
  const std::array losses{std::pair{time.between_hosts, "the network"},
                          std::pair{time.within_host, "the links within a host"},
                          std::pair{time.offload, "offload"},
                          std::pair{time.launches, "the host's launches"},
                          std::pair{time.compute * (1 - estimate.balance), "uneven work"}};
  return std::ranges::max(losses, {}, [](const auto& loss) { return loss.first; }).second;
}

Json to_json(const Estimate& estimate) {
  const zero::StepTime& time = estimate.time;
  Json figures = estimate.state.to_json();
  figures.update(
      {{"peak_memory_bytes", estimate.peak()},
       {"buffer_bytes", estimate.state.buffers},
       {"activation_bytes", estimate.activations},
       {"decoding_bytes", estimate.decoding},
       {"program_bytes", estimate.program},
       {"loading_bytes", estimate.loading},
       {"gpu_library_bytes", estimate.gpu_libraries},
       {"bytes_sent_per_step", estimate.state.sent(estimate.rounds)},
       {"bytes_between_hosts_per_step", estimate.state.sent_between_hosts(estimate.rounds)},
       {"flop_per_step", estimate.flop},
       {"step_seconds", time.total()},
       {"seconds_by_cause",
        {{"compute", time.compute},
         {"launches", time.launches},
         {"within_host", time.within_host},
         {"between_hosts", time.between_hosts},
         {"offload", time.offload}}},
       {"efficiency", estimate.efficiency()},
       {"limited_by", limit_of(estimate)}});
  for (const zero::Level& level : estimate.levels) figures["ranks_by_level"].push_back(level.size);
  return figures;
}

Json to_json(const MemoryPlan& fit) {
  Json figures{{"fits", fit.fits}, {"peak_memory_bytes", fit.estimate.peak()}};
  if (fit.fits)
    figures.update({{"settings", fit.settings}, {"step_seconds", fit.estimate.time.total()}});
  return figures;
}

}  // namespace shardvox::asr
