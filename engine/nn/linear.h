#pragma once

#include "engine/nn/activation.h"

namespace shardvox::nn {

/// A trainable term added to a Linear. Tensors are [rows, features] in the product type.
class Adapter {
 public:
  virtual ~Adapter() = default;
  virtual const std::vector<Parameter*>& parameters() const = 0;
  /// The first dropout that forward() would apply to its input.
  virtual std::optional<Dropout> input_dropout(const at::Tensor& row_keys) const = 0;
  /// Adds its term to `y`, and returns what backward() needs. `row_keys` key any dropout.
  virtual Tensors forward(const Activation& x, const at::Tensor& y,
                          const at::Tensor& row_keys) const = 0;
  /// Adds to its parameters' gradients, and to `dx` if that is defined.
  virtual void backward(SavedInput& x, const Tensors& saved, const at::Tensor& dy,
                        const at::Tensor& dx) const = 0;
};

/// One or more linear layers that share an input, such as Q, K and V, run as one product. Their
/// outputs lie side by side.
class Linear {
 public:
  struct Part {
    std::string name;  ///< its parameters are name.weight and name.bias
    int64_t outputs;
    bool biased = false;
  };

  /// Adds a layer to a unit. `inputs` has several dimensions for a convolution's weight.
  static Linear& add(Model& model, Unit& unit, const Shape& inputs, std::vector<Part> parts);

  /// x W^T + b + the adapter's term + `residual`. `row_keys` ([rows], int64) are undefined outside
  /// training. The residual comes last, since in 16 bits it would round a small term away.
  at::Tensor operator()(const Activation& x, const at::Tensor& row_keys = {},
                        const at::Tensor& residual = {}) const;

  /// x W^T + the adapter's term, added in place onto `sum` if that is defined. The kernel before or
  /// after must add bias(), whose gradient is still formed here.
  at::Tensor without_bias(const Activation& x, const at::Tensor& row_keys,
                          const at::Tensor& sum = {}) const;
  /// The bias: [outputs()], with zeros for a part that has none. Undefined if no part has one.
  at::Tensor bias() const;

  /// Whether the layer is x W^T alone, with no bias and no adapter.
  bool is_plain() const;
  /// The adapter's dropout of x, for the op that makes x to apply.
  std::optional<Dropout> input_dropout(const at::Tensor& row_keys) const;

  const std::vector<Parameter*>& weights() const { return weights_; }
  Unit& unit() const { return unit_; }
  const Shape& inputs() const { return inputs_; }
  const std::vector<Part>& parts() const { return parts_; }
  /// The output column at which a part starts.
  int64_t column(std::size_t part) const;
  int64_t outputs() const { return column(parts_.size()); }
  void set_adapter(std::unique_ptr<Adapter> adapter) { adapter_ = std::move(adapter); }
  /// Sees the input and the output's gradient in each backward pass, if anything here trains.
  using Observer = std::function<void(const at::Tensor& x, const at::Tensor& dy)>;
  void set_observer(Observer observer) { observer_ = std::move(observer); }

 private:
  Linear(Unit& unit, Shape inputs, std::vector<Part> parts)
      : unit_(unit), inputs_(std::move(inputs)), parts_(std::move(parts)) {}

  /// Takes x in the product type to the output without the adapter's term.
  using Product = std::function<at::Tensor(const at::Tensor&)>;

  /// Runs `product` and the adapter as one differentiable op. `sum` is part of the product.
  at::Tensor run(const Activation& x, const at::Tensor& row_keys, const at::Tensor& sum,
                 const Product& product) const;
  /// y = keep * y + x W^T.
  void multiply_weights(const at::Tensor& y, double keep, const at::Tensor& x) const;
  at::Tensor biased_product(const at::Tensor& x) const;
  /// Whether every part has a bias, and the engine placed them together.
  bool biases_adjoin() const;
  bool trains_weights() const;
  void add_weight_gradients(const at::Tensor& x, const at::Tensor& dy) const;
  void add_bias_gradients(const at::Tensor& dy) const;
  /// `x` is defined if anything trains. Returns dx if it is wanted.
  at::Tensor backward(SavedInput x, const Tensors& saved, const at::Tensor& dy,
                      bool wants_dx) const;

  Unit& unit_;
  Shape inputs_;
  std::vector<Part> parts_;
  std::vector<Parameter*> weights_;
  std::vector<Parameter*> biases_;  ///< null for a part without one
  std::unique_ptr<Adapter> adapter_;
  Observer observer_;
};

/// Adds the sum of the rows of `dy` to the fp32 `gradient`.
void add_bias_gradient(const at::Tensor& gradient, const at::Tensor& dy);

}  // namespace shardvox::nn
