#pragma once

#include "engine/nn/autograd.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {

/// Checks a fused op, forward and backward, against plain ATen in fp64.
class OpComparison : public OnEveryDevice {
 protected:
  using Tensors = nn::Tensors;

  /// Gives each parameter random values, next to the one before.
  void bind(nn::Model& model, at::ScalarType type) const {
    const at::Tensor values = random({1 << 16}, type) * 0.3;
    const at::Tensor sums = at::zeros({1 << 16}, device());
    int64_t offset = 0;
    for (nn::Parameter& parameter : model.parameters()) {
      parameter.value = values.narrow(0, offset, parameter.count())
                            .view(parameter.shape)
                            .detach()
                            .requires_grad_();
      parameter.gradient = sums.narrow(0, offset, parameter.count()).view(parameter.shape);
      offset += parameter.count();
    }
  }

  /// `plain` gets the inputs and then the model's parameters.
  void compare(nn::Model& model, Tensors inputs,
               const std::function<at::Tensor(const Tensors&)>& fused,
               const std::function<at::Tensor(const Tensors&)>& plain) const {
    const at::ScalarType type = inputs.front().scalar_type();
    const std::size_t count = inputs.size();
    bind(model, type);
    for (const nn::Parameter& parameter : model.parameters()) inputs.push_back(parameter.value);
    Tensors exact;
    for (at::Tensor& input : inputs)
      exact.push_back(input.requires_grad_().detach().to(at::kDouble).requires_grad_());

    const at::Tensor expected = plain(exact);
    const at::Tensor actual = fused(inputs);
    EXPECT_TRUE(close(actual, expected, precision_of(type))) << type;
    const at::Tensor seed = random(actual.sizes(), actual.scalar_type());
    const Tensors wanted = nn::gradients({expected}, {seed.to(at::kDouble)}, exact);
    const Tensors got = nn::gradients({actual}, {seed}, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_TRUE(close(i < count ? got[i] : model.parameters()[i - count].gradient, wanted[i],
                        precision_of(type)))
          << type << ", gradient " << i;
    }
  }
};

}  // namespace shardvox::tests
