#include "engine/train/final_model.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/train/rules.h"

namespace shardvox::train {
namespace {

using Final = checkpoint::Config::Final;
using Scores = std::vector<checkpoint::Score>;

constexpr auto kBlends = std::to_array({0.2, 0.4, 0.6, 0.8});
constexpr const char* kLoss = "loss";
constexpr double kWorst = std::numeric_limits<double>::infinity();

}  // namespace

Start Start::of(const nn::Model& model) {
  Start start;
  for (const nn::Parameter& parameter : model.parameters()) {
    const bool is_loaded = parameter.origin != nn::Parameter::Origin::initial;
    if (parameter.trainable && !parameter.adapter && !is_loaded) {
      start.is_whole = false;
    } else if (parameter.trainable || (parameter.adapter && is_loaded)) {
      Weight& weight = start.weights[parameter.name] = parameter.source;
      weight.type = kernels::DType::f32;  // as a checkpoint has it
    }
  }
  return start;
}

std::string Candidate::describe() const {
  if (is_the_start()) return "the model that the run began from";
  std::string trained = steps.size() == 1
                            ? fmt::format("step {}", steps.front())
                            : fmt::format("the mean of steps {}", fmt::join(steps, ", "));
  if (blend == 0) return trained;
  return fmt::format("{}, moved {:.0f}% of the way back to the start", trained, 100 * blend);
}

FinalModel::FinalModel(const checkpoint::Config& config, Task& task, zero::Engine& engine,
                       comm::Job& job, fs::path checkpoints, const Start& start,
                       Scores& start_scores)
    : config_(config),
      task_(task),
      engine_(engine),
      job_(job),
      checkpoints_(std::move(checkpoints)),
      start_(start),
      start_scores_(start_scores),
      metric_(config.best_by) {}

Candidate FinalModel::choose(int64_t last_step) {
  loaded_ = {.steps = {last_step}};
  std::vector<Candidate> candidates = unblended(last_step);
  if (last_step == 0) return candidates.front();
  const std::optional<double> blend = fixed_blend();
  if (blend.value_or(0) > 0) {
    for (Candidate& each : candidates) each = {.steps = each.steps, .blend = *blend};
  }
  if (task_.validation_sets().empty()) return candidates.front();

  const bool may_take_the_start = !blend && start_.is_whole;
  if (task_.has_failed(engine_) && may_take_the_start) keep_those_before(last_step, candidates);
  if (candidates.empty()) return the_start(last_step);
  Candidate chosen = candidates.front();
  for (Candidate& each : candidates | std::views::drop(1)) {
    if (has_lower_loss(each, chosen)) chosen = each;
  }
  if (!blend) chosen = best_blend(chosen);
  validate(chosen);
  return may_take_the_start ? no_worse_than_start(chosen, candidates) : chosen;
}

Weights FinalModel::weights_of(const Candidate& candidate) const {
  std::vector<checkpoint::Checkpoint> parts;
  parts.reserve(candidate.steps.size());
  for (const int64_t step : candidate.steps)
    parts.emplace_back(checkpoints_ / checkpoint::folder_name(step));
  const Weights trained = task_.average(checkpoint::weights_to_average(parts));
  return candidate.blend == 0 ? trained : task_.blend(trained, start_.weights, candidate.blend);
}

std::vector<int64_t> FinalModel::best_steps(int64_t most) const {
  return Json::parse(job_.from_leader([&] {
    std::vector<int64_t> steps;
    for (const checkpoint::Checkpoint& each : rank_by(checkpoints_, metric_)) {
      if (std::ssize(steps) == most) break;
      const std::string damage = checkpoint::find_damage(each.folder(), 0, 1);
      if (damage.empty()) {
        steps.push_back(each.step());
      } else {
        log::warn("{} is damaged and left out: {}", each.folder().string(), damage);
      }
    }
    return dump_json(steps);
  }));
}

Candidate FinalModel::mean_of(std::vector<int64_t> steps) const {
  if (steps.size() > 1) return {.steps = std::move(steps)};
  const Scores stored = Json::parse(job_.from_leader([&] {
    const checkpoint::Checkpoint saved(checkpoints_ / checkpoint::folder_name(steps.front()));
    return dump_json(saved.index().at("scores"));
  }));
  Scores scores = still_comparable(stored, task_);
  if (scores.size() != task_.validation_sets().size()) return {.steps = std::move(steps)};
  return {.steps = std::move(steps), .scores = std::move(scores), .has_all_scores = true};
}

std::vector<Candidate> FinalModel::unblended(int64_t last_step) const {
  const bool is_validated = !task_.validation_sets().empty();
  if (config_.final == Final::last || !is_validated) return {mean_of({last_step})};
  const int64_t wanted = config_.final == Final::best ? 1 : config_.keep_best;
  const std::vector<int64_t> best = best_steps(wanted);
  if (config_.needs_the_best()) {
    if (std::ssize(best) < wanted)
      log::warn("final/ should come from {} validated checkpoints, and there are {}", wanted,
                best.size());
    return {mean_of(best.empty() ? std::vector{last_step} : best)};
  }
  std::vector<Candidate> all{mean_of({last_step})};
  if (!best.empty() && best.front() != last_step) {
    all.push_back(mean_of({best.front()}));
    all.push_back(mean_of({best.front(), last_step}));
  }
  if (best.size() > 1 && !std::ranges::is_permutation(best, all.back().steps))
    all.push_back(mean_of(best));
  return all;
}

std::optional<double> FinalModel::fixed_blend() const {
  if (start_.weights.empty()) return 0;
  const std::optional<double> share = config_.fixed_blend();
  const bool is_to_be_chosen = !share && !task_.validation_sets().empty();
  return is_to_be_chosen && !can_read_the_start() ? 0 : share;
}

bool FinalModel::can_read_the_start() const {
  bool is_there = true;
  try {
    float first = 0;
    for (const auto& [name, weight] : start_.weights) weight.read(0, {&first, 1});
  } catch (const std::runtime_error&) {
    is_there = false;
  }
  if (job_.all_agree(is_there)) return true;
  log::warn("the weights that the run began from are gone, so final/ is not blended with them");
  return false;
}

void FinalModel::keep_those_before(int64_t last_step, std::vector<Candidate>& candidates) {
  std::erase_if(candidates, [&](const Candidate& each) {
    return std::ranges::count(each.steps, last_step) > 0;
  });
  if (candidates.empty()) return;
  load(candidates.front());
  if (task_.has_failed(engine_)) candidates.clear();
}

Candidate FinalModel::best_blend(const Candidate& trained) {
  Candidate best = trained;
  for (const double share : kBlends) {
    Candidate next{.steps = trained.steps, .blend = share};
    if (!has_lower_loss(next, best)) break;
    best = std::move(next);
  }
  return best;
}

Candidate FinalModel::no_worse_than_start(Candidate chosen, std::vector<Candidate> others) {
  Candidate start = the_start(chosen.steps.front());
  if (is_better(chosen, start)) return chosen;
  Candidate halfway{.steps = chosen.steps, .blend = std::midpoint(chosen.blend, 1.0)};
  if (is_better(halfway, start)) return halfway;
  for (Candidate& each : others) {
    if (each.has_all_scores && is_better(each, start)) return each;
  }
  return start;
}

Candidate FinalModel::the_start(int64_t step) {
  Candidate start{.steps = {step}, .blend = 1, .has_all_scores = true};
  if (start_scores_.size() != task_.validation_sets().size()) {
    log::info("validating {}", start.describe());
    load(start);
    start_scores_ = task_.validate_start(engine_);
  }
  start.scores = start_scores_;
  return start;
}

bool FinalModel::has_lower_loss(Candidate& one, Candidate& other) {
  if (!task_.validation_sets().front().values.contains(kLoss)) return is_better(one, other);
  validate_cheaply(other);
  validate_cheaply(one);
  return job_.leader_decides([&] { return badness(one, kLoss) < badness(other, kLoss); });
}

bool FinalModel::is_better(Candidate& one, Candidate& other) {
  validate(other);
  validate(one);
  const auto rank_of = [&](const Candidate& each) {
    return std::pair{badness(each, metric_.name), badness(each, kLoss)};
  };
  return job_.leader_decides([&] { return rank_of(one) < rank_of(other); });
}

double FinalModel::badness(const Candidate& candidate, const std::string& metric) const {
  double sum = 0;
  double sets = 0;
  for (const checkpoint::Score& score : candidate.scores) {
    if (!metric_.set.empty() && score.set != metric_.set) continue;
    sum += checkpoint::Metric(metric).badness({score}).value_or(kWorst);
    sets += 1;
  }
  return sum / sets;
}

void FinalModel::load(const Candidate& candidate) {
  if (candidate.steps == loaded_.steps && candidate.blend == loaded_.blend) return;
  heartbeat("loading " + candidate.describe());
  Weights weights;
  job_.read_once([&] { weights = weights_of(candidate); });
  engine_.load_trainable(weights);
  loaded_ = candidate;
}

void FinalModel::validate_cheaply(Candidate& candidate) {
  if (!candidate.scores.empty()) return;
  load(candidate);
  candidate.scores = task_.validate_cheaply(engine_);
  log::info("{}: loss {:.4f}", candidate.describe(), badness(candidate, kLoss));
}

void FinalModel::validate(Candidate& candidate) {
  if (candidate.has_all_scores) return;
  validate_cheaply(candidate);
  load(candidate);
  task_.finish_validating(engine_, candidate.scores);
  candidate.has_all_scores = true;
}

}  // namespace shardvox::train
