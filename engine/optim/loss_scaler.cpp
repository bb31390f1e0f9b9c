#include "engine/optim/loss_scaler.h"

#include <algorithm>
#include <cmath>

namespace shardvox::optim {

void LossScaleConfig::describe(Settings& settings) {
  settings.add("fp16.loss_scale", fixed, "A fixed loss scale; 0 makes it dynamic.").at_least(0);
  settings
      .add("fp16.initial_scale_power", initial_power,
           "The dynamic scale starts at 2 to this power.")
      .between(0, 100);
  settings
      .add("fp16.loss_scale_window", window,
           "The dynamic scale doubles after this many steps without an overflow.")
      .at_least(1);
  settings
      .add("fp16.hysteresis", hysteresis, "The dynamic scale halves from this many overflows on.")
      .at_least(1);
  settings.add("fp16.consecutive_hysteresis", consecutive_hysteresis,
               "Any clean step resets the count of overflows; otherwise only a doubling does.");
  settings.add("fp16.min_loss_scale", minimum, "The run stops if the scale must fall below this.")
      .above(0);
}

LossScaler LossScaler::start(const LossScaleConfig& config) {
  return {config.fixed > 0 ? config.fixed : std::exp2(static_cast<double>(config.initial_power)),
          config.hysteresis};
}

bool LossScaler::update(const LossScaleConfig& config, bool overflowed) {
  if (config.fixed > 0) return true;
  if (overflowed) {
    clean_steps = 0;
    if (patience > 1) {
      --patience;
      return true;
    }
    if (scale <= config.minimum) return false;
    scale = std::max(scale / 2, config.minimum);
    return true;
  }
  if (config.consecutive_hysteresis) patience = config.hysteresis;
  // DeepSpeed does not count the first clean step after an overflow, or of the run.
  if (const int64_t counted = clean_steps++; counted > 0 && counted % config.window == 0) {
    patience = config.hysteresis;
    scale *= 2;
  }
  return true;
}

}  // namespace shardvox::optim
