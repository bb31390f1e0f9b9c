// Counter-based dropout, with no graph. The same keys give the same masks.
#pragma once

#include <optional>

#include "engine/nn/model.h"
#include "kernels/dropout.h"

namespace shardvox::nn {

/// Some masks over one [rows, features] tensor, such as one each for Q, K and V. The
/// kernel that makes that tensor can apply them on its way, which saves a launch and a pass.
struct Dropout {
  static constexpr std::size_t kMostMasks = kernels::DropoutMasks::kMost;

  at::Tensor row_keys;              ///< [rows], int64
  std::vector<std::uint64_t> keys;  ///< one for each mask
  double rate = 0;
  at::Tensor copies;  ///< [masks, rows, features]: the tensor under each mask
  at::Tensor bits;    ///< what a GPU keeps of the masks for the backward pass
  /// In the backward pass, `copies` hold gradients at first. Each is added to this under its mask.
  at::Tensor dx;

  /// The op that fills `copies` from the contiguous `x`. It allocates whatever is still undefined.
  kernels::MultiDropout op_on(const at::Tensor& x);
  /// Runs op_on(x) in a launch of its own.
  void apply(const at::Tensor& x);
};

/// The dropout that an op's kernel ends in, which does nothing if there is none.
inline kernels::MultiDropout dropout_op(std::optional<Dropout>& dropout, const at::Tensor& x) {
  return dropout ? dropout->op_on(x) : kernels::MultiDropout{};
}

}  // namespace shardvox::nn
