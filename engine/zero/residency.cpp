#include "engine/zero/residency.h"

#include <numeric>

#include "engine/zero/schedule.h"
#include "engine/zero/stash.h"

namespace shardvox::zero {
namespace {

std::vector<std::size_t> most_fetched_first(const std::vector<Block>& blocks,
                                            const nn::Model& model, const Config& config) {
  std::vector<int> fetches(blocks.size());
  for (const Action& action : plan_round(model, blocks, config, /*train=*/true)) {
    if (action.kind == Action::Kind::fetch) fetches[action.index] += 1;
  }
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t block) { return fetches[block]; });
  return order;
}

/// What is left of zero.resident_parameters.
class Budget {
 public:
  Budget(const std::vector<Block>& blocks, const Config& config, at::ScalarType type,
         std::span<const Level> levels)
      : type_(type), levels_(levels), left_(config.resident_parameters.bytes) {
    for (const Block& block : blocks) left_ -= bytes_on_device(block);
  }

  /// Keeps the block on the device at that depth, if there is room.
  void try_to_keep(Block& block, int depth) {
    const int64_t cost = bytes_at(block, depth) - bytes_on_device(block);
    if (cost > left_) return;
    left_ -= cost;
    block.depth = depth;
    block.resident = true;
  }

 private:
  int64_t bytes_at(const Block& block, int depth) const {
    int64_t count = block.size;
    for (const Level& level : levels_.first(depth)) count /= level.size;
    return Format{type_, block.quantisation}.bytes(count);
  }

  int64_t bytes_on_device(const Block& block) const {
    return block.resident ? bytes_at(block, block.depth) : 0;
  }

  at::ScalarType type_;
  std::span<const Level> levels_;
  int64_t left_;
};

}  // namespace

std::vector<Block> plan_residency(std::vector<Block> blocks, const nn::Model& model,
                                  const Config& config, at::ScalarType type,
                                  std::span<const Level> levels) {
  const int all = config.shards_parameters() ? static_cast<int>(levels.size()) : 0;
  const int in_host =
      std::min(all, static_cast<int>(std::ranges::count(levels, false, &Level::between_hosts)));
  for (Block& block : blocks) {
    block.depth = config.frozen_within_host && !block.trainable ? in_host : all;
    block.resident = config.offload_of(block.trainable) == Offload::none;
  }
  if (!config.shards_parameters() || config.resident_parameters.bytes == 0) return blocks;

  const std::vector<std::size_t> order = most_fetched_first(blocks, model, config);
  Budget budget(blocks, config, type, levels);
  for (const std::size_t index : order) budget.try_to_keep(blocks[index], blocks[index].depth);
  for (const int depth : {in_host, 0}) {
    for (const std::size_t index : order) {
      if (blocks[index].depth > depth) budget.try_to_keep(blocks[index], depth);
    }
  }
  return blocks;
}

}  // namespace shardvox::zero
