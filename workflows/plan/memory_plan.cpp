#include "workflows/plan/memory_plan.h"

namespace shardvox::asr {
namespace {

using zero::Offload;

// Among near equals the earlier stays, which is the plainer.
constexpr double kMustBeFasterBy = 1.01;
// Recomputation adds at least this much, so it cannot help a run that has lost less.
constexpr double kLeastCostOfRecomputing = 1.2;

class PlanSearch {
 public:
  PlanSearch(const Estimator& estimator, int64_t memory, const std::set<std::string>& fixed)
      : estimator_(estimator), memory_(memory), fixed_(fixed) {}

  /// The fastest plan that fits, or else the smallest.
  MemoryPlan run(const RunConfig& config) {
    for (const RunConfig& each : recomputations(config)) {
      if (fastest_ &&
          fastest_->estimate.time.total() < kLeastCostOfRecomputing * unbounded_seconds_)
        break;
      try_micro_batches(each);
    }
    return fastest_ ? *fastest_ : smallest_.value();
  }

 private:
  template <class T>
  std::vector<T> choices(const std::string& key, T own, std::vector<T> all) const {
    return fixed_.contains(key) ? std::vector<T>{own} : std::move(all);
  }

  std::vector<RunConfig> recomputations(const RunConfig& config) const {
    const zero::Config& own = config.train.zero;
    if (!own.recompute_units.empty()) return {config};
    std::vector<RunConfig> all;
    for (const bool unit_major : choices("zero.unit_major", own.unit_major, {false, true})) {
      for (const bool recompute : choices("train.recompute", own.recompute, {false, true})) {
        const bool is_implied = unit_major && !fixed_.contains("zero.unit_major");
        if (is_implied && !recompute) continue;
        zero::Config& changed = all.emplace_back(config).train.zero;
        changed.unit_major = unit_major;
        changed.recompute = recompute;
      }
    }
    return all;
  }

  /// From no limit down to an utterance at a time.
  std::vector<double> micro_batch_limits() const {
    constexpr double kGrowth = 1.4;
    constexpr double kAnUtteranceEach = 1;
    // Bins are never filled evenly, and a limit that is a little too low costs a whole round.
    constexpr double kSlack = 1.1;
    const double longest = std::ceil(estimator_.longest_seconds());
    std::vector<double> limits{0};
    int rounds = 2;
    do {
      const double even_share = estimator_.seconds_per_rank() / rounds;
      limits.push_back(std::max(longest, std::ceil(kSlack * even_share)));
      rounds = std::max(rounds + 1, static_cast<int>(rounds * kGrowth));
    } while (limits.back() > longest);
    limits.push_back(kAnUtteranceEach);
    return limits;
  }

  void try_micro_batches(RunConfig config) {
    for (const double limit : choices("data.micro_batch_seconds", config.data.micro_batch_seconds,
                                      micro_batch_limits())) {
      config.data.micro_batch_seconds = limit;
      double unbounded = std::numeric_limits<double>::infinity();
      for (const RunConfig& each : placements(config))
        unbounded = std::min(unbounded, consider(each));
      unbounded_seconds_ = std::min(unbounded_seconds_, unbounded);
      // Smaller micro-batches compute no faster, and only make room.
      if (fastest_ && fastest_->estimate.time.total() <= kMustBeFasterBy * unbounded) return;
    }
  }

  /// The ways to shard and to offload.
  std::vector<RunConfig> placements(const RunConfig& config) const {
    const zero::Config& own = config.train.zero;
    std::vector targets{Offload::none, Offload::cpu, Offload::disk};
    if (!estimator_.hardware().cuda) std::erase(targets, Offload::cpu);
    std::vector<RunConfig> all;
    for (const Offload parameters :
         choices("zero.offload_parameters", own.offload_parameters, targets)) {
      for (const Offload optimizer :
           choices("zero.offload_optimizer", own.offload_optimizer, targets)) {
        for (const int64_t stage : choices<int64_t>("zero.stage", own.stage, {2, 1, 3})) {
          RunConfig changed = config;
          zero::Config& zero = changed.train.zero;
          zero.stage = stage;
          zero.offload_optimizer = optimizer;
          zero.offload_parameters = parameters;
          if (parameters == Offload::none || zero.shards_parameters()) all.push_back(changed);
        }
      }
    }
    return all;
  }

  bool fits(const Estimate& estimate) const {
    const Hardware& hardware = estimator_.hardware();
    const int64_t on_host = hardware.cuda ? estimate.host_bytes() : estimate.state.host.total();
    return estimate.peak() <= memory_ && on_host <= hardware.usable_host_memory();
  }

  /// Training takes most of a run's time, so validation gives way first.
  void shrink_decoding(MemoryPlan& plan) const {
    constexpr int64_t kSmallBatch = 4;
    const bool decoding_is_the_cause =
        plan.estimate.training_peak() <= memory_ && plan.estimate.peak() > memory_;
    if (!decoding_is_the_cause) return;
    if (!fixed_.contains("decode.batch_size")) {
      plan.config.decode.batch_size = std::min(plan.config.decode.batch_size, kSmallBatch);
      plan.estimate = estimator_(plan.config);
    }
    const bool can_stay_sharded =
        plan.config.train.zero.shards_parameters() && !fixed_.contains("valid.gather");
    if (fits(plan.estimate) || !can_stay_sharded) return;
    plan.config.gather_for_validation = false;
    plan.estimate = estimator_(plan.config);
  }

  /// Gives the spare memory to resident parameters. They free buffers, so it goes round again.
  void fill_with_parameters(MemoryPlan& plan) const {
    constexpr int kPasses = 2;
    constexpr int64_t kGrain = 1 << 20;  // so that the size is a short text
    if (!plan.config.train.zero.shards_parameters() || fixed_.contains("zero.resident_parameters"))
      return;
    for (int pass = 0; pass < kPasses; ++pass) {
      const Estimate& now = plan.estimate;
      // A validation that gathers every block needs no more for those that stay.
      const int64_t peak = now.gathers_once ? now.training_peak() : now.peak();
      const int64_t room = now.state.device.parameters + memory_ - peak;
      RunConfig fuller = plan.config;
      fuller.train.zero.resident_parameters.bytes = room / kGrain * kGrain;
      const Estimate estimate = estimator_(fuller);
      if (!fits(estimate) || estimate.state.device.parameters <= now.state.device.parameters)
        return;
      plan = {fuller, estimate};
    }
  }

  /// Returns the config's seconds without any transfer, whether or not it fits.
  double consider(const RunConfig& config) {
    MemoryPlan plan{config, estimator_(config)};
    shrink_decoding(plan);
    if (fits(plan.estimate)) {
      fill_with_parameters(plan);
      plan.fits = true;
      if (!fastest_ ||
          kMustBeFasterBy * plan.estimate.time.total() < fastest_->estimate.time.total())
        fastest_ = plan;
    } else if (!smallest_ || plan.estimate.peak() < smallest_->estimate.peak()) {
      smallest_ = plan;
    }
    return plan.estimate.time.compute + plan.estimate.time.launches;
  }

  const Estimator& estimator_;
  int64_t memory_;
  const std::set<std::string>& fixed_;
  std::optional<MemoryPlan> fastest_;
  std::optional<MemoryPlan> smallest_;
  /// No amount of memory gives less.
  double unbounded_seconds_ = std::numeric_limits<double>::infinity();
};

}  // namespace

MemoryPlan search_memory_plan(const RunConfig& config, const Estimator& estimator,
                              const std::set<std::string>& fixed) {
  return PlanSearch(estimator, estimator.usable_memory(config), fixed).run(config);
}

}  // namespace shardvox::asr
