#pragma once

#include "engine/base/settings.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// Another rank or alpha for some layers.
struct Override {
  std::string match;
  std::optional<int64_t> rank;
  std::optional<double> alpha;

  void describe(Settings& settings);
};

/// Setting any of these turns LoRA on.
struct Config {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::optional<std::vector<std::string>> targets;
  std::optional<std::string> init;
  std::vector<fs::path> init_from;
  std::optional<bool> rslora;
  std::optional<std::string> bias;
  std::optional<double> lr_ratio;
  std::vector<Override> modules;
  int64_t init_steps = 2;
  double init_gamma = 16;

  void describe(Settings& settings);
};

/// What adapters can go on.
struct Targets {
  std::vector<std::string> scopes;  ///< a bare target means the first
  std::vector<std::string> layers;
};

/// The adapters that the model should have: `existing` ones, which come with weights, and those
/// that `config` asks for. Throws InputError if a target matches nothing. Where a scale changes,
/// the weights need keep_updates().
Specs plan(const Config& config, const Targets& targets, Specs existing);

}  // namespace shardvox::lora
