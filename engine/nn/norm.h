// RMSNorm and LayerNorm, alone or at the start of a residual block.
#pragma once

#include "engine/nn/linear.h"

namespace shardvox::nn {

/// A norm over each run of weight->count() elements.
struct Norm {
  enum class Kind : std::uint8_t { rms, layer };

  Kind kind;
  const Parameter* weight;
  const Parameter* bias;  ///< may be null
  double eps;

  Activation operator()(const at::Tensor& x) const;
};

/// x + last(f(norm(x))), for any f. The norm's kernel also writes x plus the bias of `last`, and
/// the product of `last` adds onto that, so neither addition takes a launch or a pass of its own.
/// In the backward pass, the norm's kernel adds the gradient that bypassed it.
class ResidualBlock {
 public:
  ResidualBlock(const at::Tensor& x, const Norm& norm, const Linear& last);

  /// norm(x), for f.
  const Activation& normed() const { return normed_; }
  /// Leaves only these rows of x, for an f that gives no others.
  void keep_rows(const at::Tensor& rows) { residual_ = residual_.index_select(0, rows); }
  /// The block's output, from f's. It ends the block, whose tensors are then free.
  at::Tensor finish(const Activation& inner, const at::Tensor& row_keys);

 private:
  const Linear& last_;
  Activation normed_{at::Tensor()};
  at::Tensor residual_;
};

struct Normed {
  Activation y;
  /// The input again. A residual connection that uses this has its gradient added inside the
  /// kernel.
  at::Tensor residual;
};

/// RMSNorm, for a residual connection that does not end in a Linear.
Normed rms_norm(const at::Tensor& input, const Parameter& weight, double eps);

}  // namespace shardvox::nn
