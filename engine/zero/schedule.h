// The order of everything in one round. It depends only on the model and the config, so it is the
// same on every rank, and no rank can wait for a collective that another will not start.
#pragma once

#include "engine/zero/config.h"
#include "engine/zero/layout.h"

namespace shardvox::zero {

struct Action {
  enum class Kind : std::uint8_t {
    fetch,    ///< start gathering a block
    acquire,  ///< wait for it
    release,  ///< undo one fetch
    forward,  ///< run a unit
    backward,
    open,    ///< bind a block's gradient bucket
    reduce,  ///< the bucket is full, but a unit further back shares the block
    finish,  ///< the bucket is full, for the last time in this round
  };

  Kind kind;
  std::size_t index;  ///< of a unit or a block

  bool runs_a_unit() const { return kind == Kind::forward || kind == Kind::backward; }
};

/// Whether a parameter is read from its own file whenever it is needed, unless it is resident.
inline bool is_streamed(const Config& config, const nn::Parameter& parameter) {
  return config.offload_parameters == Offload::disk && !parameter.trainable &&
         parameter.quantisation == kernels::Quantisation::none;
}

inline bool is_streamed(const Config& config, const Block& block) {
  return !block.resident && is_streamed(config, *block.members.front().parameter);
}

/// For each unit, whether it is recomputed. Throws InputError if a pattern matches none.
std::vector<bool> plan_recomputation(const nn::Model& model, const Config& config);

/// A forward pass and, if `train`, a backward pass as far as the first unit that trains.
std::vector<Action> plan_round(const nn::Model& model, const std::vector<Block>& blocks,
                               const Config& config, bool train);
/// The round of some of the units. Blocks that they do not use are not gathered, and get a gradient
/// of zero.
std::vector<Action> plan_round(const nn::Model& model, const std::vector<Block>& blocks,
                               const Config& config, nn::UnitRange units, bool train);

}  // namespace shardvox::zero
