// How parameters are packed into flat blocks. A block is what one collective moves.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::zero {

/// Tensors and shards start at multiples of this, except a tensor that follows another.
inline constexpr int64_t kAlignment = 256;

/// Some elements of one parameter, and where they lie in a range of a block.
struct Piece {
  nn::Parameter* parameter;
  int64_t first;   ///< in the parameter's named tensor
  int64_t offset;  ///< in the range
  int64_t count;
};

struct Range {
  int64_t begin;
  int64_t count;
};

/// The parameters of some consecutive units, all frozen or all trainable; or one parameter that
/// several units share.
struct Block {
  struct Member {
    nn::Parameter* parameter;
    int64_t offset;
  };

  bool trainable = false;
  bool shared = false;
  std::vector<Member> members;
  int64_t size = 0;  ///< padded, so that every rank's shard is equal and aligned

  Range whole() const { return {0, size}; }
  Range shard(int rank, int ranks) const { return {size / ranks * rank, size / ranks}; }
  std::vector<Piece> pieces(Range range) const;
};

/// Blocks in order of first use. They depend on the rank count only through their padding.
std::vector<Block> lay_out(const nn::Model& model, int64_t bucket_elements, int ranks);

}  // namespace shardvox::zero
