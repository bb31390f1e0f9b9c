// What an op hands to a Linear, and how the Linear's backward pass gets it again.
#pragma once

#include "engine/nn/dropout.h"

namespace shardvox::nn {

/// Work in the backward pass that needs an op's output, such as a weight's gradient.
using InputWork = std::function<void(const at::Tensor&)>;

/// What waits for an op's output. The op's backward kernel reads all that the output is made from,
/// so it makes it again with no launch and no pass of its own.
struct WaitingWork {
  std::vector<InputWork> work;
  std::optional<Dropout> dropout;  ///< for that kernel to apply to the output

  /// Room for the output if anything waits, or else undefined. `dy` is its contiguous gradient,
  /// which the dropout will add to.
  at::Tensor prepare(const at::Tensor& dy);
  /// Does the work, once the kernel has been queued.
  void finish(const at::Tensor& output);
};

/// An op's output. If it is cheap to make again from what that op saved, `rebuild` does so, and
/// whoever needs it for a backward pass keeps that rather than the tensor.
struct Activation {
  Activation(at::Tensor tensor, std::function<at::Tensor()> recipe = {})
      : value(std::move(tensor)), rebuild(std::move(recipe)) {}

  at::Tensor value;
  std::function<at::Tensor()> rebuild;
  std::shared_ptr<WaitingWork> waiting;  ///< if the op's backward pass serves such work
  std::optional<Dropout> dropout;        ///< what the op has applied to `value` already
};

/// A Linear's input in its backward pass, in the product type.
class SavedInput {
 public:
  SavedInput() = default;
  /// `may_wait` promises that the backward pass of the op that made `x` will run.
  SavedInput(const Activation& x, bool may_wait);

  bool defined() const { return value_.defined() || rebuild_; }
  /// Gives the input to `work`, now or in the backward pass of the op that made it.
  void use(InputWork work);
  /// Gives the input to `work`, now or later, after applying `dropout` to it.
  void use(Dropout dropout, InputWork work);

 private:
  /// The input, which is rebuilt at most once.
  const at::Tensor& value();

  at::Tensor value_;
  std::function<at::Tensor()> rebuild_;
  std::shared_ptr<WaitingWork> waiting_;
};

}  // namespace shardvox::nn
