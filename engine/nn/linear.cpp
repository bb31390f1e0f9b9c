#include "engine/nn/linear.h"

#include <algorithm>
#include <cmath>

#include "engine/nn/autograd.h"
#include "engine/nn/product.h"

namespace shardvox::nn {

Linear& Linear::add(Model& model, Unit& unit, const Shape& inputs, std::vector<Part> parts) {
  Linear& linear =
      model.add_linear(std::unique_ptr<Linear>(new Linear(unit, inputs, std::move(parts))));
  const double bound = 1 / std::sqrt(static_cast<double>(element_count(inputs)));  // PyTorch's
  const auto add_random = [&](const std::string& name, Shape shape) {
    return &model.add_parameter(unit, name, model.random(name, std::move(shape), bound));
  };
  for (const Part& part : linear.parts_) {
    Shape shape = inputs;
    shape.insert(shape.begin(), part.outputs);
    Parameter* weight = add_random(part.name + ".weight", shape);
    if (!linear.weights_.empty()) weight->follows = linear.weights_.back();
    linear.weights_.push_back(weight);
  }
  for (const Part& part : linear.parts_) {
    linear.biases_.push_back(part.biased ? add_random(part.name + ".bias", {part.outputs})
                                         : nullptr);
  }
  return linear;
}

int64_t Linear::column(std::size_t part) const {
  int64_t first = 0;
  for (std::size_t before = 0; before < part; ++before) first += parts_[before].outputs;
  return first;
}

at::Tensor Linear::product(const at::Tensor& x, const at::Tensor& residual) const {
  at::Tensor y = at::empty({x.size(0), column(parts_.size())}, x.options());
  if (residual.defined()) y.copy_(residual);
  for (const Stack& stack : Stack::of(weights_)) {
    multiply_into(y.narrow(1, stack.first_row(), stack.rows()), residual.defined() ? 1 : 0, x,
                  cast(stack.value(), x.scalar_type()).t());
  }
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    if (biases_[part] == nullptr) continue;
    y.narrow(1, column(part), parts_[part].outputs)
        .add_(cast(biases_[part]->value, x.scalar_type()));
  }
  return y;
}

at::Tensor Linear::backward(const at::Tensor& x, const Tensors& saved, const at::Tensor& dy,
                            bool wants_dx) const {
  at::Tensor dx =
      wants_dx ? at::empty({dy.size(0), element_count(inputs_)}, dy.options()) : at::Tensor();
  for (const Stack& stack : Stack::of(weights_)) {
    const at::Tensor own = dy.narrow(1, stack.first_row(), stack.rows());
    if (wants_dx)
      multiply_into(dx, stack.first_row() == 0 ? 0 : 1, own, cast(stack.value(), dy.scalar_type()));
    if (stack.trainable()) multiply_into(stack.gradient(), 1, own.t(), x);
  }
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    if (biases_[part] == nullptr || !biases_[part]->trainable) continue;
    biases_[part]->gradient.add_(
        dy.narrow(1, column(part), parts_[part].outputs).sum(0, false, at::kFloat));
  }
  if (adapter_) adapter_->backward(x, saved, dy, dx);
  if (observer_ && x.defined()) observer_(x, dy);
  return dx;
}

at::Tensor Linear::operator()(const Activation& x, const at::Tensor& row_keys,
                              const at::Tensor& residual) const {
  Tensors inputs{x.value, residual};
  const auto depend_on = [&inputs](const std::vector<Parameter*>& parameters) {
    for (const Parameter* parameter : parameters) {
      if (parameter != nullptr) inputs.push_back(parameter->value);
    }
  };
  depend_on(weights_);
  depend_on(biases_);
  if (adapter_) depend_on(adapter_->parameters());

  const at::ScalarType narrow = x.value.scalar_type();
  const at::ScalarType wide = product_type(x.value);
  const bool wants_dx = x.value.requires_grad();
  std::function<at::Tensor()> input;
  if (adapter_ || std::ranges::any_of(weights_, &Parameter::trainable)) {
    input = x.rebuild ? x.rebuild : [kept = x.value] { return kept; };
  }
  return differentiable(inputs, [&] {
    const at::Tensor wide_x = cast(x.value, wide);
    const at::Tensor y = product(wide_x, residual);
    const Tensors saved = adapter_ ? adapter_->forward(wide_x, y, row_keys) : Tensors();
    const Backward reverse = [this, input, saved, narrow, wide,
                              wants_dx](const Tensors& dy) -> Tensors {
      const at::Tensor dx = backward(input ? cast(input(), wide) : at::Tensor(), saved,
                                     cast(dy[0].contiguous(), wide), wants_dx);
      return {wants_dx ? cast(dx, narrow) : dx, dy[0]};
    };
    return std::pair{Tensors{cast(y, narrow)}, reverse};
  })[0];
}

}  // namespace shardvox::nn
