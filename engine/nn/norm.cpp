#include "engine/nn/norm.h"

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "kernels/norm.h"

namespace shardvox::nn {
namespace {

/// One use of a norm, with what its backward pass needs.
class NormCall {
 public:
  NormCall(const Norm& norm, const at::Tensor& input)
      : norm_(norm),
        x_(input.detach().contiguous()),
        width_(norm.weight->count()),
        rows_(x_.numel() / width_),
        inverse_rms_(at::empty({rows_}, x_.options().dtype(at::kFloat))),
        mean_(norm.kind == Norm::Kind::layer ? at::empty_like(inverse_rms_) : at::Tensor()) {}

  const at::Tensor& x() const { return x_; }

  /// If `residual` is defined, it becomes x + residual_bias.
  at::Tensor forward(const at::Tensor& residual = {}, const at::Tensor& residual_bias = {}) const {
    at::Tensor y = at::empty(x_.sizes(), x_.options());
    kernels::run(kernels::Norm{.x = device::buffer(x_),
                               .weight = device::buffer(norm_.weight->value),
                               .bias = device::buffer(value_of(norm_.bias)),
                               .y = device::buffer(y),
                               .residual = device::buffer(residual),
                               .residual_bias = device::buffer(residual_bias),
                               .mean = device::floats(mean_),
                               .inverse_rms = device::floats(inverse_rms_),
                               .rows = rows_,
                               .width = width_,
                               .eps = static_cast<float>(norm_.eps)},
                 device::stream_of(x_));
    return y;
  }

  /// From the gradients of y and of the residual.
  Tensors backward(const Tensors& gradients) const {
    if (!gradients[0].defined()) return {gradients[1]};
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor dresidual = gradients[1].defined() ? gradients[1].contiguous() : at::Tensor();
    const at::Tensor dx = at::empty(x_.sizes(), x_.options());
    const at::Tensor scratch =
        norm_.weight->trainable
            ? at::empty({kernels::NormBackward::kParts, width_}, inverse_rms_.options())
            : at::Tensor();
    kernels::run(kernels::NormBackward{.x = device::buffer(x_),
                                       .weight = device::buffer(norm_.weight->value),
                                       .mean = device::floats(mean_),
                                       .inverse_rms = device::floats(inverse_rms_),
                                       .dy = device::buffer(dy),
                                       .dresidual = device::buffer(dresidual),
                                       .dx = device::buffer(dx),
                                       .dweight = device::floats(norm_.weight->gradient),
                                       .scratch = device::floats(scratch),
                                       .rows = rows_,
                                       .width = width_},
                 device::stream_of(x_));
    if (norm_.bias != nullptr && norm_.bias->trainable)
      add_bias_gradient(norm_.bias->gradient, dy.view({rows_, width_}));
    return {dx};
  }

 private:
  Norm norm_;
  at::Tensor x_;
  int64_t width_;
  int64_t rows_;
  at::Tensor inverse_rms_;
  at::Tensor mean_;
};

/// The residual is a buffer for `last` to add onto or, without one, the input itself.
Normed normalise(const at::Tensor& input, const Norm& norm, const Linear* last) {
  const auto call = std::make_shared<const NormCall>(norm, input);
  const Tensors outputs = differentiable({input}, std::array{norm.weight, norm.bias}, [&] {
    const Backward backward = [call](const Tensors& gradients) {
      return call->backward(gradients);
    };
    if (last == nullptr) return std::pair{Tensors{call->forward(), call->x()}, backward};
    const at::Tensor residual = at::empty(input.sizes(), input.options());
    return std::pair{Tensors{call->forward(residual, last->bias()), residual}, backward};
  });
  return {{outputs[0], [call] { return call->forward(); }}, outputs[1]};
}

}  // namespace

Activation Norm::operator()(const at::Tensor& x) const {
  return normalise(x, *this, nullptr).y;
}

ResidualBlock::ResidualBlock(const at::Tensor& x, const Norm& norm, const Linear& last)
    : last_(last) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) == norm.weight->count() && x.size(1) == last.outputs(),
              "a residual block of width ", last.outputs(), " cannot take the shape ", x.sizes());
  Normed normed = normalise(x, norm, &last);
  normed_ = std::move(normed.y);
  residual_ = std::move(normed.residual);
}

at::Tensor ResidualBlock::finish(const Activation& inner, const at::Tensor& row_keys) {
  at::Tensor y = last_.without_bias(inner, row_keys, residual_);
  normed_ = at::Tensor();
  residual_.reset();
  return y;
}

Normed rms_norm(const at::Tensor& input, const Parameter& weight, double eps) {
  return normalise(input, {Norm::Kind::rms, &weight, nullptr, eps}, nullptr);
}

}  // namespace shardvox::nn
