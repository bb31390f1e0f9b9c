// How parameters are packed into flat blocks. A block is what one collective moves.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::zero {

/// Tensors and shards start at multiples of this, except a tensor that follows another.
inline constexpr int64_t kAlignment = kernels::kGroup;

/// Some elements of one parameter, and where they lie in a range of a block.
struct ParameterSlice {
  nn::Parameter* parameter;
  int64_t first;   ///< in the parameter's named tensor
  int64_t offset;  ///< in the range
  int64_t count;
};

struct Range {
  int64_t begin;
  int64_t count;

  /// One of `parts` equal parts.
  Range part(int index, int parts) const { return {begin + count / parts * index, count / parts}; }
  /// As seen from the start of `outer`.
  Range within(Range outer) const { return {begin - outer.begin, count}; }
};

/// The parameters of some consecutive units, all trainable or all frozen in one quantisation; or
/// one parameter that several units share.
struct Block {
  struct Member {
    nn::Parameter* parameter;
    int64_t offset;
  };

  bool trainable = false;
  bool shared = false;
  kernels::Quantisation quantisation = kernels::Quantisation::none;
  std::vector<Member> members;
  int64_t size = 0;  ///< padded, so that every rank's shard is equal and aligned

  // A Partition sets these two.
  int depth = 0;          ///< how many levels divide its values between uses; 0 keeps them whole
  bool resident = false;  ///< they stay on the device, whatever zero.offload_parameters says

  Range whole() const { return {0, size}; }

  std::vector<ParameterSlice> pieces(Range range) const;
  /// Fills `to` with the elements from `begin` on, and the padding with zeros.
  void read(int64_t begin, std::span<float> to,
            const std::function<const Weight&(const nn::Parameter&)>& source) const;
};

/// Blocks in order of first use. They depend on the rank count only through their padding.
/// With `quantised_moments`, trainable tensors too keep their quantisation groups to themselves.
std::vector<Block> lay_out(const nn::Model& model, int64_t bucket_elements, int ranks,
                           bool quantised_moments = false);

}  // namespace shardvox::zero
