#pragma once

#include "engine/base/settings.h"

namespace shardvox::optim {

struct LossScaleConfig {
  double fixed = 0;
  int64_t initial_power = 16;
  int64_t window = 1000;
  int64_t hysteresis = 2;
  bool consecutive_hysteresis = false;
  double minimum = 1;

  bool operator==(const LossScaleConfig&) const = default;

  void describe(Settings& settings);
};

/// DeepSpeed's dynamic loss scaling, for fp16.
struct LossScaler {
  double scale = 1;
  int64_t patience = 0;  ///< overflows left before the scale halves
  int64_t clean_steps = 0;

  static LossScaler start(const LossScaleConfig& config);
  /// Takes a step's outcome. Returns false if the scale should fall and is at its minimum.
  bool update(const LossScaleConfig& config, bool overflowed);
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaler, scale, patience, clean_steps)

}  // namespace shardvox::optim
