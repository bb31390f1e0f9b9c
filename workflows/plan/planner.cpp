#include "workflows/plan/planner.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "workflows/transcribe/decoding_peak.h"

namespace shardvox::asr {
namespace {

/// For its lifetime, the decoder is planned in NF4.
class AsIfQuantised {
 public:
  explicit AsIfQuantised(SpeechLlm& llm) {
    for (nn::Parameter* weight : quantisable_weights(llm.model())) {
      if (weight->trainable) continue;
      originals_.emplace_back(weight, weight->quantisation);
      weight->quantisation = kernels::Quantisation::nf4;
    }
  }
  ~AsIfQuantised() {
    for (const auto& [weight, quantisation] : originals_) weight->quantisation = quantisation;
  }
  AsIfQuantised(const AsIfQuantised&) = delete;
  AsIfQuantised& operator=(const AsIfQuantised&) = delete;

  bool applies() const { return !originals_.empty(); }

 private:
  std::vector<std::pair<nn::Parameter*, kernels::Quantisation>> originals_;
};

Json searched_values(const RunConfig& config) {
  const Json all = shardvox::write_setting(config);
  Json values = Json::object();
  for (const char* key : kSearchedKeys) {
    if (all.contains(key)) values[key] = all.at(key);
  }
  return values;
}

void log_memory(const MemoryPlan& plan, const Hardware& hardware) {
  const Estimate& estimate = plan.estimate;
  const int64_t budget = plan.config.budget_bytes();
  const int64_t room = budget > 0 ? std::min(budget, hardware.memory) : hardware.memory;
  log::info("expected peak memory per rank: {} of {}", log::bytes(estimate.peak()),
            log::bytes(room));
  if (estimate.peak() > hardware.memory)
    log::warn("this run will probably not fit. {} {}", estimate.state.describe(), kMemoryAdvice);
  if (estimate.state.host.total() > hardware.host_memory)
    log::warn("a rank offloads {} and has {} of host memory; offload to `disk` instead",
              log::bytes(estimate.state.host.total()), log::bytes(hardware.host_memory));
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

/// Says what train.memory chose. Throws InputError if nothing fits a size that the user gave.
void announce_choice(const Planner& planner, const MemoryPlan& plan) {
  const Estimator& estimator = planner.estimator();
  const std::string advice = planner.lossy_advice(plan, planner.users_keys());
  if (!plan.fits) {
    const std::string of_row_groups =
        estimator.row_groups_held() == 0 || estimator.hardware().cuda
            ? ""
            : fmt::format(", with {} for reading the data, which smaller row groups would lower",
                          log::bytes(plan.estimate.loading));
    const std::string cause = fmt::format(
        "train.memory: nothing fits in the {} that a plan may use; the least is {}{}. {}",
        log::bytes(estimator.usable_memory(plan.config)), log::bytes(plan.estimate.peak()),
        of_row_groups,
        advice.empty() ? "Use more memory or ranks, or set fewer of the keys that it chooses"
                       : advice);
    if (plan.config.budget_bytes() > 0) throw InputError("{}", cause);
    log::warn("{}", cause);  // the device has more than a plan may use
  }
  if (plan.overrides.empty()) {
    log::info("train.memory: the config is the fastest that fits");
  } else {
    log::info("train.memory chose {}", fmt::join(plan.overrides, " "));
  }
  if (plan.fits && !advice.empty()) log::info("{}", advice);
}

/// What `after` changes, as it would be typed.
std::vector<std::string> overrides_between(const RunConfig& before, const RunConfig& after) {
  const Json old_values = searched_values(before);
  const Json new_values = searched_values(after);
  std::vector<std::string> overrides;
  for (const auto& item : new_values.items()) {
    const Json& value = item.value();
    if (value == old_values.value(item.key(), Json())) continue;
    const std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
    overrides.push_back(item.key() + "=" + text);
  }
  return overrides;
}

}  // namespace

Planner::Planner(const OpenRun& run, const Hardware& hardware)
    : config_(run.bound.config), llm_(*run.llm), estimator_(run, hardware) {
  for (const char* key : kSearchedKeys) {
    if (run.bound.settings.given(key)) users_keys_.insert(key);
  }
}

std::vector<Estimate> Planner::estimate_stages(const RunConfig& config) const {
  std::vector<Estimate> stages;
  for (const int64_t stage : {0, 1, 2, 3}) {
    RunConfig changed = config;
    zero::Config& zero = changed.train.zero;
    zero.stage = stage;
    if (!zero.shards_parameters()) zero.offload_parameters = zero::Offload::none;
    stages.push_back(estimator_(changed));
  }
  return stages;
}

MemoryPlan Planner::search(const RunConfig& config, const std::set<std::string>& fixed) const {
  MemoryPlan plan = search_memory_plan(config, estimator_, fixed);
  plan.overrides = overrides_between(config, plan.config);
  return plan;
}

MemoryPlan Planner::plan_training() const {
  if (config_.memory) return search(config_, users_keys_);
  const Estimate estimate = estimator_(config_);
  return {config_, estimate, estimate.peak() <= estimator_.usable_memory(config_)};
}

MemoryPlan Planner::plan() const {
  MemoryPlan plan = plan_training();
  const bool batch_is_settled = users_keys_.contains("decode.batch_size") ||
                                plan.config.decode.batch_size != config_.decode.batch_size;
  if (estimator_.hardware().cuda && config_.decode_validation && !batch_is_settled) {
    plan.config.decode.batch_size = largest_decoding_batch(plan);
    plan.estimate = estimator_(plan.config);
  }
  return plan;
}

int64_t Planner::largest_decoding_batch(const MemoryPlan& plan) const {
  return largest_gpu_batch([&](int64_t batch_size) {
    RunConfig changed = plan.config;
    changed.decode.batch_size = batch_size;
    const Estimate estimate = estimator_(changed);
    const int64_t room = std::max(estimator_.usable_memory(changed), estimate.training_peak());
    // Gathering for each token costs far more than a larger batch gains.
    return estimate.peak() <= room && (estimate.gathers_once || !plan.estimate.gathers_once);
  });
}

RunConfig Planner::with_budget(int64_t bytes) const {
  RunConfig config = config_;
  config.memory = MemoryBudget{ByteSize{bytes}};
  return config;
}

MemoryPlan Planner::plan_for(int64_t bytes) const {
  const RunConfig limited = with_budget(bytes);
  const MemoryPlan own = plan_training();
  if (own.estimate.peak() <= estimator_.usable_memory(limited))
    return {limited, own.estimate, /*fits=*/true};
  return search(limited, /*fixed=*/{});
}

bool Planner::fits_by_budget(int64_t bytes) const {
  return search(with_budget(bytes), users_keys_).fits;
}

std::string Planner::lossy_advice(const MemoryPlan& plan, std::set<std::string> fixed) const {
  const bool user_offloads = config_.train.zero.offload_optimizer != zero::Offload::none ||
                             config_.train.zero.offload_parameters != zero::Offload::none;
  const bool plan_offloads = plan.estimate.time.offload > 0;
  if (plan.fits && (user_offloads || !plan_offloads)) return "";
  if (plan.fits) fixed.insert({"zero.offload_optimizer", "zero.offload_parameters"});
  const auto does_better = [&](zero::Precision precision) {
    RunConfig changed = with_budget(plan.config.budget_bytes());
    changed.train.zero.precision = precision;
    return search(changed, fixed).fits;
  };
  const char* const gain = plan.fits ? "fit with no offload" : "fit";
  const auto sentence = [&](const char* settings) {
    return fmt::format("With {}, which changes the result a little, it would {}", settings, gain);
  };
  using zero::Precision;
  const Precision own = config_.train.zero.precision;
  const bool can_narrow = own == Precision::fp32 && estimator_.hardware().has_bf16;
  if (can_narrow && does_better(Precision::bf16)) return sentence("train.precision=bf16");
  const AsIfQuantised quantised(llm_);
  if (!quantised.applies()) return "";
  if (does_better(own)) return sentence("model.quantize=nf4");
  if (can_narrow && does_better(Precision::bf16))
    return sentence("train.precision=bf16 model.quantize=nf4");
  return "";
}

BoundConfig plan_run(const OpenRun& run, const Hardware& hardware, comm::Job& job) {
  if (hardware.placement.irregular) log::warn("{}", comm::kIrregularPlacement);
  heartbeat("planning the memory");
  const Json chosen = Json::parse(job.from_leader([&] {
    const Planner planner(run, hardware);
    MemoryPlan plan = planner.plan();
    if (plan.config.memory) announce_choice(planner, plan);
    log_memory(plan, hardware);
    if (hardware.cuda) warn_of_idle_gpu(planner.estimator(), plan.estimate);
    if (plan.config.decode_validation)
      plan.config.gather_for_validation = plan.estimate.gathers_once;
    return dump_json({{"settings", searched_values(plan.config)},
                      {"row_groups", planner.estimator().row_groups_held()}});
  }));

  BoundConfig planned = run.bound;
  // The next start may be on other hardware, so the run's config.toml must not fix these.
  for (const std::string_view key : kSearchedKeys) {
    const bool is_chosen = planned.config.memory || key == "valid.gather" ||
                           (hardware.cuda && key == "decode.batch_size");
    if (is_chosen && !planned.settings.given(key)) planned.settings.leave_open(key);
  }
  planned.settings.read_defaults({chosen.at("settings"), "the memory plan", {}});
  planned.config.row_groups_held = chosen.at("row_groups");
  if (hardware.cuda)
    log::info("computing in {}",
              planned.settings.to_json().at("train.precision").get<std::string>());
  return planned;
}

}  // namespace shardvox::asr
