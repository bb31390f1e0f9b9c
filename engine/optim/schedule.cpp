#include "engine/optim/schedule.h"

#include <cmath>
#include <numbers>

namespace shardvox::optim {

void Schedule::describe(Settings& settings) {
  settings.add("schedule.kind", kind, {"constant", "warmuplr", "linear", "cosine"},
               "What the rate does after the warm-up. `warmuplr` falls as 1/sqrt(step), as in "
               "FunASR and WeNet.");
  settings.add("schedule.warmup_steps", warmup_steps, "The length of the warm-up.").at_least(0);
  settings
      .add("schedule.warmup_share", warmup_share,
           "That length as a share of all steps, rounded up.")
      .between(0, 1);
  settings.add("schedule.warmup_shape", rise, {"linear", "log"},
               "How the rate rises. `log` is the default of DeepSpeed's schedules.");
  settings
      .add("schedule.warmup_from", warmup_from, "The share of the peak rate that it rises from.")
      .between(0, 1);
  settings
      .add("schedule.floor", floor,
           "The share of the peak rate at which `linear` and `cosine` end.")
      .between(0, 1);
}

void Schedule::check() const {
  if (warmup_steps > 0 && warmup_share > 0)
    throw InputError("set schedule.warmup_steps or schedule.warmup_share, and the other to 0");
  if (kind == Kind::warmuplr && warmup_steps == 0 && warmup_share == 0) {
    throw InputError(
        "schedule.kind = warmuplr needs schedule.warmup_steps or schedule.warmup_share");
  }
  if (floor > 0 && kind != Kind::linear && kind != Kind::cosine)
    throw InputError("schedule.floor needs schedule.kind = linear or cosine");
}

double Schedule::factor(int64_t step, int64_t total) const {
  const auto now = static_cast<double>(step);
  const auto last = static_cast<double>(total);
  // The small term keeps 0.07 * 100 from rounding up to 8.
  const double warmup =
      warmup_steps > 0 ? static_cast<double>(warmup_steps) : std::ceil(warmup_share * last - 1e-9);
  if (now <= warmup) {
    const double risen =
        rise == Rise::log && warmup > 1 ? std::log(now) / std::log(warmup) : now / warmup;
    return warmup_from + (1 - warmup_from) * risen;
  }
  if (kind == Kind::constant) return 1;
  if (kind == Kind::warmuplr) return std::sqrt(warmup / now);
  const double done = (now - warmup) / (last - warmup);
  return floor + (1 - floor) * (kind == Kind::linear ? 1 - done
                                                     : (1 + std::cos(std::numbers::pi * done)) / 2);
}

}  // namespace shardvox::optim
