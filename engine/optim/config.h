#pragma once

#include "engine/base/settings.h"

namespace shardvox::optim {

/// Settings for the parameters that `match` names.
struct Group {
  std::string match;
  std::optional<double> lr;
  std::optional<double> weight_decay;
  std::optional<double> lr_share;

  void describe(Settings& settings);
};

struct Config {
  enum class Kind : std::uint8_t { adamw, adam };

  Kind kind = Kind::adamw;
  double lr = 1e-4;
  std::vector<double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  std::vector<Group> groups;

  void describe(Settings& settings);
};

}  // namespace shardvox::optim
