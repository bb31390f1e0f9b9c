#pragma once

#include <optional>
#include "engine/zero/schedule.h"

namespace shardvox::zero {

/// One micro-batch's way through the units. Each unit gets detached inputs and so a graph of its
/// own, which lets the engine gather and release between units with no hook.
class Tape {
 public:
  /// `start` is what the first unit to run finds.
  explicit Tape(const nn::Batch& batch, nn::Activations start = {})
      : batch_(batch), current_(std::move(start)) {}

  /// Runs a unit's forward or backward pass. Backward passes come in reverse order, and may stop
  /// anywhere. With `recompute` a forward pass keeps only its inputs, and the backward pass runs it
  /// again. `loss_scale` is the gradient of the summed loss.
  void run(const nn::Model& model, const Action& action, bool recompute, double loss_scale);

  const nn::Batch& batch() const { return batch_; }
  /// The latest unit's outputs or, in the backward pass, the gradients of its inputs.
  const nn::Activations& activations() const { return current_; }
  /// The chain of activations().
  const nn::Tensors& current() const { return current_.chain; }

 private:
  /// Only the tensors that need a gradient are defined, so that the others can be freed.
  struct Entry {
    nn::Tensors inputs;
    nn::Tensors outputs;
    std::optional<nn::Tensors> replay;  ///< all inputs, in place of the outputs
  };

  void forward(const nn::Unit& unit, bool recompute);
  /// Drops the named activations that no unit after this one reads.
  void forget_unread(const nn::Model& model, std::size_t unit);
  void backward(const nn::Unit& unit, double loss_scale);
  /// A gradient for each of `outputs`; undefined where no later unit gave one.
  nn::Tensors take_output_gradients(const nn::Unit& unit, const nn::Tensors& outputs);
  void put_input_gradients(const nn::Unit& unit, nn::Tensors gradients);

  const nn::Batch& batch_;
  bool reversing_ = false;
  std::vector<Entry> entries_;
  nn::Activations current_;
};

}  // namespace shardvox::zero
