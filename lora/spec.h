#pragma once

#include <set>

#include "engine/base/json.h"

namespace shardvox::lora {

/// The adapters of one top-level module, which is what one PEFT folder holds.
struct Spec {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  std::set<std::string> modules;  ///< the layers' full names
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Spec, rank, alpha, dropout, modules)

/// By that top-level module, their scope.
using Specs = std::map<std::string, Spec>;

inline constexpr const char* kDown = ".lora_A.weight";
inline constexpr const char* kUp = ".lora_B.weight";

}  // namespace shardvox::lora
