#pragma once

#include "engine/base/settings.h"

namespace shardvox::optim {

struct Schedule {
  enum class Kind : std::uint8_t { constant, warmuplr, linear, cosine };

  enum class Rise : std::uint8_t { linear, log };

  Kind kind = Kind::constant;
  Rise rise = Rise::linear;
  double warmup_from = 0;
  int64_t warmup_steps = 0;
  double warmup_share = 0;
  double floor = 0;

  void describe(Settings& settings);
  /// Throws InputError if the keys contradict each other.
  void check() const;
  /// The share of the peak rate at `step`, which counts from 1 to `total`.
  double factor(int64_t step, int64_t total) const;
};

}  // namespace shardvox::optim
