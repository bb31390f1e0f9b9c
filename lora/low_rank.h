#pragma once

#include <span>

#include "engine/nn/linear.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The adapters of all parts of one Linear: y += scale * dropout(x) A^T B^T for each.
///
/// Their A matrices lie together, and so do their B matrices. Without dropout, one product serves
/// all the A's. Otherwise neighbours of one shape, such as K and V, share a batched product.
class LowRank final : public nn::Adapter {
 public:
  /// `frozen` makes it the copy of their start, which is subtracted and has no dropout.
  LowRank(nn::Model& model, const nn::Linear& linear, const std::vector<std::size_t>& parts,
          const Spec& spec, bool frozen);

  const std::vector<nn::Parameter*>& parameters() const override { return parameters_; }
  std::optional<nn::Dropout> input_dropout(const at::Tensor& row_keys) const override;
  /// Saves x A^T of all parts side by side, called `low`. With dropout it also saves the row keys,
  /// and then each group's Dropout::bits.
  nn::Tensors forward(const nn::Activation& x, const at::Tensor& y,
                      const at::Tensor& row_keys) const override;
  void backward(nn::SavedInput& x, const nn::Tensors& saved, const at::Tensor& dy,
                const at::Tensor& dx) const override;

  struct Part {
    nn::Parameter* down;  ///< A: [rank, inputs]
    nn::Parameter* up;    ///< B: [outputs, rank]
    int64_t column;       ///< where it starts in y
    int64_t low_column;   ///< and in `low`
    double scale;
    std::uint64_t dropout_key;
  };

 private:
  /// Neighbouring parts that share a batched product.
  using Group = std::span<const Part>;

  std::vector<Group> up_groups() const;
  /// With dropout each part has a mask of its own, as in PEFT, and so an input of its own.
  std::vector<Group> dropout_groups() const;
  nn::Dropout dropout_of(Group group, const at::Tensor& row_keys) const;

  void down_backward(nn::SavedInput& x, const at::Tensor& dlow, const at::Tensor& dx) const;
  void down_backward_with_dropout(nn::SavedInput& x, const nn::Tensors& saved,
                                  const at::Tensor& dlow, const at::Tensor& dx) const;

  double dropout_;
  int64_t total_rank_ = 0;
  std::vector<Part> parts_;
  std::vector<nn::Parameter*> downs_;
  std::vector<nn::Parameter*> parameters_;
};

}  // namespace shardvox::lora
