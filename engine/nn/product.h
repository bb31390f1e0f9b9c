// Matrix products in mixed precision. None of these records a graph.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::nn {

/// The type in which to multiply `tensor`: its own, or fp32 on a CPU with no instructions for it,
/// where LibTorch's 16-bit product is many times slower than widening first.
at::ScalarType product_type(const at::Tensor& tensor);

/// `tensor` itself if it has that type.
at::Tensor cast(const at::Tensor& tensor, at::ScalarType type);

/// out = keep * out + scale * a b. `out` has the operands' type, or fp32. With three dimensions,
/// the first counts independent products, which a GPU runs in one launch.
void multiply_into(at::Tensor out, double keep, const at::Tensor& a, const at::Tensor& b,
                   double scale = 1);

/// out = keep * out + x weight^T, where `weight` may be narrower than `x`.
void multiply_by_weight(const at::Tensor& out, double keep, const at::Tensor& x,
                        const at::Tensor& weight);

/// a b, in `type`.
at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, at::ScalarType type);

/// Whether the engine placed `after` right behind `before`.
bool adjoins(const Parameter& before, const Parameter& after);

/// While this lives, LibTorch's operators skip autograd and its bookkeeping of views. Those take
/// time on the host that a GPU waits for.
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

/// Parameters that lie back to back, seen as one matrix [all their rows, the other dimensions].
class Stack {
 public:
  /// Cuts `parameters` wherever the engine did not place them together; without `join`, everywhere.
  static std::vector<Stack> of(const std::vector<Parameter*>& parameters, bool join = true);

  int64_t first_row() const { return first_row_; }
  int64_t rows() const { return rows_; }
  bool trainable() const { return head_->trainable; }
  at::Tensor value() const { return view(head_->value); }
  at::Tensor gradient() const { return view(head_->gradient); }
  /// The stack's outputs, among those of all the parameters.
  at::Tensor columns_of(const at::Tensor& outputs) const {
    return rows_ == outputs.size(1) ? outputs : outputs.narrow(1, first_row_, rows_);
  }

 private:
  Stack(const Parameter* head, int64_t first_row) : head_(head), first_row_(first_row) {}
  at::Tensor view(const at::Tensor& start) const;

  const Parameter* head_;
  int64_t first_row_;
  int64_t rows_ = 0;
};

}  // namespace shardvox::nn
