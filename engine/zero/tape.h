#pragma once

#include "engine/nn/model.h"

namespace shardvox::zero {

/// One micro-batch's way through the units. Each unit gets detached inputs and so a graph of its
/// own, which lets the engine gather and release between units with no hook.
class Tape {
 public:
  /// `loss_scale` is the gradient of the summed loss.
  Tape(const nn::Batch& batch, double loss_scale) : batch_(batch), loss_scale_(loss_scale) {}

  void forward(const nn::Unit& unit);
  /// Call it for the units in reverse, stopping anywhere.
  void backward(const nn::Unit& unit);

  /// The last forward's outputs or, during backward, the gradients of the last unit's inputs.
  const nn::Tensors& current() const { return current_; }

 private:
  /// Only the tensors that need a gradient are defined, so that the others can be freed.
  struct Entry {
    nn::Tensors inputs;
    nn::Tensors outputs;
  };

  const nn::Batch& batch_;
  double loss_scale_;
  bool reversing_ = false;
  std::vector<Entry> entries_;
  nn::Tensors current_;
};

}  // namespace shardvox::zero
