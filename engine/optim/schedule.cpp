#include "engine/optim/schedule.h"

#include <cmath>
#include <numbers>

namespace shardvox::optim {
namespace {

constexpr double kLargestFirstStep = 1e12;  // far from where sums of steps would overflow

/// From 1 down to 0, as `done` goes from 0 to 1.
double half_cosine(double done) {
  return (1 + std::cos(std::numbers::pi * done)) / 2;
}

/// The share of the warm-up's rise that lies behind.
double risen(Schedule::Rise rise, double now, double warmup) {
  if (rise == Schedule::Rise::cosine) return 1 - half_cosine(now / warmup);
  if (rise == Schedule::Rise::log && warmup > 1)
    return std::log(std::max(1.0, now)) / std::log(warmup);
  return now / warmup;
}

/// The steps that lie behind in the current cycle, and that cycle's length.
std::pair<int64_t, int64_t> place_in_cycle(int64_t behind, int64_t length, int64_t growth) {
  if (growth == 1) return {behind % length, length};
  while (behind >= length) {
    behind -= length;
    length *= growth;
  }
  return {behind, length};
}

/// The number of the step at which the first decay ends.
int64_t first_end(const Schedule& schedule, int64_t total) {
  return schedule.total_steps > 0 ? schedule.total_steps : total - 1 + schedule.first_step;
}

/// The number of the step at which the warm-up ends, in a cycle that ends at `end`.
double warmup_end(const Schedule& schedule, int64_t end) {
  constexpr double kRounding = 1e-9;  // keeps 0.07 * 100 from rounding up to 8
  constexpr double kShortestInDeepSpeed = 2;
  const double steps =
      schedule.warmup_steps > 0
          ? static_cast<double>(schedule.warmup_steps)
          : std::ceil(schedule.warmup_share * static_cast<double>(end) - kRounding);
  if (steps <= 0 || schedule.timing == Schedule::Timing::standard) return steps;
  return std::max(steps, kShortestInDeepSpeed);
}

/// By how many steps each part of the schedule is late.
struct Lags {
  int64_t counter = 0;  ///< which says whether the warm-up is over
  int64_t rise = 0;
  int64_t decay = 0;
};

/// DeepSpeed's counter is -1 in the first step, since its engine advances it after each update. Its
/// logarithm and its cosine add 1 to that counter, and its straight lines do not.
Lags lags_of(const Schedule& schedule) {
  if (schedule.timing == Schedule::Timing::standard) return {};
  constexpr int64_t kCounter = 2;
  return {.counter = kCounter,
          .rise = schedule.rise == Schedule::Rise::log ? kCounter - 1 : kCounter,
          .decay = schedule.kind == Schedule::Kind::cosine ? kCounter - 1 : kCounter};
}

int64_t cuts_by(const Schedule& schedule, int64_t now) {
  if (schedule.step_size > 0) return now / schedule.step_size;
  return std::ranges::count_if(schedule.milestones, [now](int64_t step) { return step <= now; });
}

}  // namespace

void Schedule::describe(Settings& settings) {
  settings.add("schedule.kind", kind, {"constant", "warmuplr", "linear", "cosine", "step"},
               "What the rate does after the warm-up. `warmuplr` falls as 1/sqrt(step), as in "
               "FunASR and WeNet, and `step` is cut now and then.");
  settings.add("schedule.warmup_steps", warmup_steps, "The length of the warm-up.").at_least(0);
  settings
      .add("schedule.warmup_share", warmup_share,
           "The length of the warm-up as a share of all steps, rounded up.")
      .between(0, 1);
  settings.add("schedule.warmup_shape", rise, {"linear", "log", "cosine"},
               "How the rate rises. `log` is the default of DeepSpeed's schedules.");
  settings
      .add("schedule.warmup_from", warmup_from,
           "The share of the peak rate that the warm-up rises from.")
      .between(0, 1);
  settings
      .add("schedule.floor", floor,
           "The share of the peak rate at which `linear` and `cosine` end, and below which "
           "`warmuplr` never falls.")
      .between(0, 1);
  settings.add("schedule.hold_steps", hold_steps, "Steps at the peak, after the warm-up.")
      .at_least(0);
  settings
      .add("schedule.total_steps", total_steps,
           "The step at which the decay ends, and after which the rate is the floor; 0 for the "
           "run's last.")
      .at_least(0);
  settings
      .add("schedule.restart_growth", restart_growth,
           "Start the schedule again after `schedule.total_steps`, each time this many times as "
           "long; 0 for never.")
      .between(0, 100);
  settings.add("schedule.power", power, "`warmuplr` falls as the step to minus this power.")
      .at_least(0);
  settings.add("schedule.gamma", gamma, "`step` multiplies the rate by this at each cut.")
      .between(0, 1);
  settings
      .add("schedule.step_size", step_size, "The steps between the cuts of the `step` schedule.")
      .at_least(0);
  settings
      .add("schedule.milestones", milestones,
           "The steps at which the `step` schedule cuts the rate, if not at even intervals.")
      .at_least(0);
  settings
      .add("schedule.first_step", first_step,
           "The number of the first step, for all the `schedule` keys. PyTorch's schedulers count "
           "from 0.")
      .between(0, kLargestFirstStep);
  settings.add("schedule.timing", timing, {"standard", "deepspeed"},
               "`deepspeed` gives each step the rate that DeepSpeed's schedulers do, which is one "
               "or two steps late.");
  settings
      .add(
          "schedule.first_share", first_share,
          "The share of the peak rate that the run's first step takes, in place of the schedule's.")
      .at_least(0);
}

void Schedule::check() const {
  if (warmup_steps > 0 && warmup_share > 0)
    throw InputError("set schedule.warmup_steps or schedule.warmup_share, and the other to 0");
  if (kind == Kind::warmuplr && warmup_steps == 0 && warmup_share == 0) {
    throw InputError(
        "schedule.kind = warmuplr needs schedule.warmup_steps or schedule.warmup_share");
  }
  const bool decays_to_floor = kind != Kind::constant && kind != Kind::step;
  if (!decays_to_floor && (floor > 0 || hold_steps > 0 || total_steps > 0))
    throw InputError(
        "schedule.floor, hold_steps and total_steps each needs schedule.kind = linear, cosine or "
        "warmuplr");
  if (restart_growth > 0 && total_steps == 0)
    throw InputError("schedule.restart_growth needs schedule.total_steps");
  if (kind != Kind::warmuplr && power != Schedule().power)
    throw InputError("schedule.power needs schedule.kind = warmuplr");
  const bool has_cuts = step_size > 0 || !milestones.empty();
  if (kind != Kind::step && (has_cuts || gamma != Schedule().gamma))
    throw InputError("schedule.gamma, step_size and milestones need schedule.kind = step");
  if (kind == Kind::step && (step_size > 0) != milestones.empty())
    throw InputError("schedule.kind = step needs one of schedule.step_size and milestones");
}

double Schedule::factor(int64_t step, int64_t total) const {
  if (step == 1 && first_share) return *first_share;
  int64_t behind = step - 1;
  int64_t end = first_end(*this, total);
  if (restart_growth > 0) std::tie(behind, end) = place_in_cycle(behind, end, restart_growth);
  const int64_t number = behind + first_step;
  const bool as_deepspeed = timing == Timing::deepspeed;
  const Lags lags = lags_of(*this);
  const double warmup = warmup_end(*this, end);
  const auto counter = static_cast<double>(number - lags.counter);
  if (warmup > 0 && (as_deepspeed ? counter < warmup : counter <= warmup)) {
    if (counter < 0) return kind == Kind::cosine ? 0 : warmup_from;  // before DeepSpeed's starts
    const auto rising = static_cast<double>(number - lags.rise);
    return warmup_from + (1 - warmup_from) * risen(rise, rising, warmup);
  }

  if (kind == Kind::step) return std::pow(gamma, cuts_by(*this, number));
  if (kind == Kind::constant) return 1;
  const auto now = static_cast<double>(number - lags.decay);
  const auto last = static_cast<double>(end);
  const auto hold = static_cast<double>(hold_steps);
  if (as_deepspeed && now >= last) return floor;
  if (now <= warmup + hold) return 1;
  if (total_steps > 0 && now > last) return floor;
  if (kind == Kind::warmuplr) return std::max(floor, std::pow(warmup / (now - hold), power));
  const double done = (now - warmup - hold) / (last - warmup - hold);
  return floor + (1 - floor) * (kind == Kind::linear ? 1 - done : half_cosine(done));
}

int64_t Schedule::warmup_length(int64_t total) const {
  const auto warmup = static_cast<int64_t>(warmup_end(*this, first_end(*this, total)));
  if (warmup == 0) return 0;
  return std::max<int64_t>(0, warmup + lags_of(*this).rise - first_step + 1);
}

}  // namespace shardvox::optim
