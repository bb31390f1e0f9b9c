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

/// residual + branch, not yet added, since the next norm's kernel does that for nothing.
struct ResidualSum {
  ResidualSum(at::Tensor stream, at::Tensor term = {})
      : residual(std::move(stream)), branch(std::move(term)) {}
  /// The sum whose to_chain() returned `chain`.
  static ResidualSum from_chain(const Tensors& chain);

  at::Tensor total() const;
  /// The chain for the next unit. Where there will be a backward pass it is the total, since the
  /// unit's inputs are kept until then. Otherwise it is both terms.
  Tensors to_chain() const;

  at::Tensor residual;
  at::Tensor branch;  ///< undefined if `residual` is the total
};

/// x + last(f(norm(x))), for any f. The stream is rounded once: `last` sums its product, bias and
/// adapter in a buffer of their own, since in 16 bits x would swallow a small term. A plain product
/// adds straight onto a copy of x that the norm's kernel writes. In the backward pass, that kernel
/// adds the gradient that bypassed it.
class ResidualBlock {
 public:
  /// `dropout` is Linear::input_dropout() of the layer that takes normed().
  ResidualBlock(const ResidualSum& x, const Norm& norm, const Linear& last,
                std::optional<Dropout> dropout = {});

  /// norm(x), for f.
  const Activation& normed() const { return normed_; }
  /// Leaves only these rows of x, for an f that gives no others.
  void keep_rows(const at::Tensor& rows) { residual_ = residual_.index_select(0, rows); }
  /// The block's output, from f's. It ends the block, whose tensors are then free.
  ResidualSum end(const Activation& inner, const at::Tensor& row_keys);
  /// The total of end().
  at::Tensor finish(const Activation& inner, const at::Tensor& row_keys) {
    return end(inner, row_keys).total();
  }

 private:
  const Linear& last_;
  bool adds_onto_residual_;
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
