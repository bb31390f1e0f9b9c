#pragma once

#include "engine/nn/model.h"

namespace shardvox::zero {

/// One micro-batch's way through the units. Each unit gets detached inputs and so a graph of its
/// own, which lets the engine gather and release between units with no hook.
class Tape {
 public:
  explicit Tape(const nn::Batch& batch) : batch_(batch) {}

  /// With `recompute` only the unit's inputs are kept, and backward() runs it again.
  void forward(const nn::Unit& unit, bool recompute);
  /// Call it for the units in reverse, stopping anywhere. `loss_scale` is the gradient of the
  /// summed loss.
  void backward(const nn::Unit& unit, double loss_scale);

  const nn::Batch& batch() const { return batch_; }
  /// The last forward's outputs or, during backward, the gradients of the last unit's inputs.
  const nn::Tensors& current() const { return current_; }

 private:
  /// Only the tensors that need a gradient are defined, so that the others can be freed.
  struct Entry {
    nn::Tensors inputs;
    nn::Tensors outputs;
    std::optional<nn::Tensors> replay;  ///< all inputs, in place of the outputs
  };

  const nn::Batch& batch_;

  bool reversing_ = false;
  std::vector<Entry> entries_;
  nn::Tensors current_;
};

}  // namespace shardvox::zero
