#pragma once

#include "engine/base/settings.h"

namespace shardvox::optim {

/// A warm-up, a hold at the peak, and a decay.
struct Schedule {
  enum class Kind : std::uint8_t { constant, warmuplr, linear, cosine, step };

  enum class Rise : std::uint8_t { linear, log, cosine };

  enum class Timing : std::uint8_t { standard, deepspeed };

  Kind kind = Kind::constant;
  Rise rise = Rise::linear;
  double warmup_from = 0;
  int64_t warmup_steps = 0;
  double warmup_share = 0;
  double floor = 0;
  int64_t hold_steps = 0;
  int64_t total_steps = 0;
  int64_t restart_growth = 0;
  double power = 0.5;
  double gamma = 0.1;
  int64_t step_size = 0;
  std::vector<int64_t> milestones;
  int64_t first_step = 1;
  Timing timing = Timing::standard;
  std::optional<double> first_share;

  void describe(Settings& settings);
  /// Throws InputError if the keys contradict each other.
  void check() const;
  /// The share of the peak rate at `step`, which counts from 1 to `total`.
  double factor(int64_t step, int64_t total) const;
  /// The steps of the first warm-up in a run of `total`, up to the one that reaches the peak rate.
  int64_t warmup_length(int64_t total) const;
};

}  // namespace shardvox::optim
