// The dial between stages 2 and 3.
#pragma once

#include "engine/zero/config.h"
#include "engine/zero/layout.h"
#include "engine/zero/levels.h"

namespace shardvox::zero {

/// Sets each block's `depth` and `resident`. `levels` are those that shard.
///
/// At stage 3, zero.resident_parameters is spent on the slowest transfer first: on keeping shards
/// that would be offloaded, then on gathering within a host alone, and then on whole blocks. Within
/// each of those, the blocks that a round fetches most often come first.
std::vector<Block> plan_residency(std::vector<Block> blocks, const nn::Model& model,
                                  const Config& config, at::ScalarType type,
                                  std::span<const Level> levels);

}  // namespace shardvox::zero
