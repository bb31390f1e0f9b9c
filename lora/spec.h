#pragma once

#include <cmath>
#include <set>

#include "engine/base/json.h"

namespace shardvox::lora {

inline constexpr std::int64_t kMaxRank = 65536;

/// The adapters of one top-level module. Layers go by their full names.
struct Spec {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  std::set<std::string> modules;
  bool rslora = false;
  std::map<std::string, int64_t> ranks;  ///< of the layers that have their own
  std::map<std::string, double> alphas;
  std::string bias = "none";     ///< which biases train: also "lora_only" or "all"
  std::string init = "default";  ///< or "pissa" or "lora_ga"
  /// Tensors of any module that train with these adapters, as PEFT's `modules_to_save` do.
  std::set<std::string> trained_whole;

  int64_t rank_of(const std::string& layer) const {
    return ranks.contains(layer) ? ranks.at(layer) : rank;
  }
  double alpha_of(const std::string& layer) const {
    return alphas.contains(layer) ? alphas.at(layer) : alpha;
  }
  double scale_of(const std::string& layer) const {
    const auto own = static_cast<double>(rank_of(layer));
    return alpha_of(layer) / (rslora ? std::sqrt(own) : own);
  }
  /// Whether B A starts away from zero, so that a frozen copy of that start is subtracted.
  bool subtracts() const { return init != "default"; }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Spec, rank, alpha, dropout, modules, rslora, ranks,
                                                alphas, bias, init, trained_whole)

/// All of a model's adapters, by their top-level module, which is called their scope.
using Specs = std::map<std::string, Spec>;

inline std::string scope_of(const std::string& layer) {
  return layer.substr(0, layer.find('.'));
}

inline constexpr const char* kDown = ".lora_A.weight";
inline constexpr const char* kUp = ".lora_B.weight";
inline constexpr const char* kFirstDown = ".lora_A0.weight";
inline constexpr const char* kFirstUp = ".lora_B0.weight";

}  // namespace shardvox::lora
