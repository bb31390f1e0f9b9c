#include "engine/nn/linear.h"

#include <algorithm>
#include <cmath>

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "kernels/bias.h"
#include "kernels/sum_rows.h"

namespace shardvox::nn {

void add_bias_gradient(const at::Tensor& gradient, const at::Tensor& dy) {
  using kernels::SumRows;
  const at::Tensor scratch = dy.is_cuda() && dy.size(0) > SumRows::kTall
                                 ? at::empty({SumRows::kParts, dy.size(1)}, gradient.options())
                                 : at::Tensor();
  kernels::run(SumRows{device::buffer(dy), dy.stride(0), device::floats(gradient), dy.size(0),
                       dy.size(1), device::floats(scratch)},
               device::stream_of(dy));
}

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
    Parameter* bias = part.biased ? add_random(part.name + ".bias", {part.outputs}) : nullptr;
    if (bias != nullptr && !linear.biases_.empty()) bias->follows = linear.biases_.back();
    linear.biases_.push_back(bias);
  }
  return linear;
}

int64_t Linear::column(std::size_t part) const {
  int64_t first = 0;
  for (std::size_t before = 0; before < part; ++before) first += parts_[before].outputs;
  return first;
}

bool Linear::biases_adjoin() const {
  return std::ranges::count(biases_, nullptr) == 0 && Stack::of(biases_).size() == 1;
}

at::Tensor Linear::bias() const {
  if (std::ranges::none_of(parts_, &Part::biased)) return {};
  const BelowAutograd plain;
  if (biases_adjoin()) return biases_.front()->value.as_strided({outputs()}, {1});
  Tensors pieces;
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    pieces.push_back(parts_[part].biased ? biases_[part]->value
                                         : weights_[part]->value.new_zeros({parts_[part].outputs}));
  }
  return at::cat(pieces);
}

bool Linear::is_plain() const {
  return !adapter_ && std::ranges::none_of(parts_, &Part::biased);
}

std::optional<Dropout> Linear::input_dropout(const at::Tensor& row_keys) const {
  const at::Tensor& weight = weights_.front()->value;
  const bool widens_input = product_type(weight) != weight.scalar_type();
  return adapter_ && !widens_input ? adapter_->input_dropout(row_keys) : std::nullopt;
}

void Linear::multiply_weights(const at::Tensor& y, double keep, const at::Tensor& x) const {
  const BelowAutograd plain;
  for (const Stack& stack : Stack::of(weights_))
    multiply_by_weight(stack.columns_of(y), keep, x, stack.value());
}

at::Tensor Linear::biased_product(const at::Tensor& x) const {
  const BelowAutograd plain;
  const at::Tensor own_bias = bias();
  if (x.is_cuda() && own_bias.defined()) {
    // cuBLAS adds a bias in the product's epilogue.
    if (const std::vector<Stack> stacks = Stack::of(weights_); stacks.size() == 1)
      return at::addmm(cast(own_bias, x.scalar_type()), x,
                       cast(stacks.front().value(), x.scalar_type()).t());
  }
  at::Tensor y = at::empty({x.size(0), outputs()}, x.options());
  if (own_bias.defined()) {
    kernels::run(
        kernels::FillBias{device::buffer(own_bias), device::buffer(y), y.size(0), y.size(1)},
        device::stream_of(y));
  }
  multiply_weights(y, own_bias.defined() ? 1 : 0, x);
  return y;
}

bool Linear::trains_weights() const {
  return std::ranges::any_of(weights_, &Parameter::trainable);
}

void Linear::add_weight_gradients(const at::Tensor& x, const at::Tensor& dy) const {
  const bool is_first = std::ranges::all_of(weights_, [](const Parameter* weight) {
    return !weight->trainable || weight->gradient_is_unset;
  });
  for (Parameter* weight : weights_) {
    if (!is_first) weight->zero_unset_gradient();
    weight->gradient_is_unset = false;
  }
  for (const Stack& stack : Stack::of(weights_)) {
    if (stack.trainable())
      multiply_into(stack.gradient(), is_first ? 0 : 1, stack.columns_of(dy).t(), x);
  }
}

void Linear::add_bias_gradients(const at::Tensor& dy) const {
  if (biases_adjoin()) {
    if (biases_.front()->trainable) add_bias_gradient(Stack::of(biases_).front().gradient(), dy);
    return;
  }
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    if (parts_[part].biased && biases_[part]->trainable)
      add_bias_gradient(biases_[part]->gradient, dy.narrow(1, column(part), parts_[part].outputs));
  }
}

at::Tensor Linear::backward(SavedInput x, const Tensors& saved, const at::Tensor& dy,
                            bool wants_dx) const {
  at::Tensor dx;
  if (wants_dx) {
    const BelowAutograd plain;
    dx = at::empty({dy.size(0), element_count(inputs_)}, dy.options());
    for (const Stack& stack : Stack::of(weights_))
      multiply_into(dx, stack.first_row() == 0 ? 0 : 1, stack.columns_of(dy),
                    cast(stack.value(), dy.scalar_type()));
  }
  if (adapter_) adapter_->backward(x, saved, dy, dx);
  if (trains_weights())
    x.use([this, dy](const at::Tensor& input) { add_weight_gradients(input, dy); });
  add_bias_gradients(dy);
  if (observer_ && x.defined())
    x.use([this, dy](const at::Tensor& input) { observer_(input, dy); });
  return dx;
}

at::Tensor Linear::run(const Activation& x, const at::Tensor& row_keys, const at::Tensor& sum,
                       const Product& product) const {
  std::vector<const Parameter*> parameters(weights_.begin(), weights_.end());
  std::ranges::copy(biases_, std::back_inserter(parameters));
  if (adapter_) std::ranges::copy(adapter_->parameters(), std::back_inserter(parameters));

  const at::ScalarType narrow = x.value.scalar_type();
  const at::ScalarType wide = product_type(x.value);
  const bool wants_dx = x.value.requires_grad();
  // Only the engine is sure to ask for the gradient of all that x depends on.
  const bool may_wait = wants_dx && weights_.front()->in_engine;
  const SavedInput input = adapter_ || trains_weights() ? SavedInput(x, may_wait) : SavedInput();
  return differentiable({x.value, sum}, parameters, [&] {
    const at::Tensor wide_x = cast(x.value, wide);
    const at::Tensor y = product(wide_x);
    Tensors saved;
    if (adapter_) saved = adapter_->forward(wide == narrow ? x : Activation(wide_x), y, row_keys);
    const Backward reverse = [this, input, saved, narrow, wide,
                              wants_dx](const Tensors& dy) -> Tensors {
      const at::Tensor dx = backward(input, saved, cast(dy[0].contiguous(), wide), wants_dx);
      return {wants_dx ? cast(dx, narrow) : dx, dy[0]};
    };
    return std::pair{Tensors{cast(y, narrow)}, reverse};
  })[0];
}

at::Tensor Linear::operator()(const Activation& x, const at::Tensor& row_keys,
                              const at::Tensor& residual) const {
  at::Tensor y =
      run(x, row_keys, {}, [&](const at::Tensor& wide_x) { return biased_product(wide_x); });
  return residual.defined() ? y.add_(residual) : y;
}

at::Tensor Linear::without_bias(const Activation& x, const at::Tensor& row_keys,
                                const at::Tensor& sum) const {
  return run(x, row_keys, sum, [&](const at::Tensor& wide_x) {
    // The cast gives `sum` itself, except on a CPU that widens its products.
    at::Tensor y = sum.defined() ? cast(sum, wide_x.scalar_type())
                                 : at::empty({wide_x.size(0), outputs()}, wide_x.options());
    multiply_weights(y, sum.defined() ? 1 : 0, wide_x);
    return y;
  });
}

}  // namespace shardvox::nn
