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

  /// The norm of `terms`, whose total it also writes to `sum` if that is defined.
  at::Tensor forward(const ResidualSum& terms, const at::Tensor& sum,
                     std::optional<Dropout>& dropout) const {
    at::Tensor y = at::empty(x_.sizes(), x_.options());
    kernels::Norm op = op_into(y, dropout);
    op.x = device::buffer(terms.residual);
    op.branch = device::buffer(terms.branch);
    op.sum = device::buffer(sum);
    kernels::run(op, device::stream_of(x_));
    return y;
  }

  at::Tensor rebuild() const {
    std::optional<Dropout> none;
    return forward(x_, {}, none);
  }

  /// The gradient of x, from those of y and of the residual.
  at::Tensor backward(const Tensors& gradients, WaitingWork& waiting) const {
    if (!gradients[0].defined()) return gradients[1];
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor dresidual = gradients[1].defined() ? gradients[1].contiguous() : at::Tensor();
    const at::Tensor y = waiting.prepare(dy);
    at::Tensor dx = at::empty(x_.sizes(), x_.options());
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
                                       .width = width_,
                                       .rebuild = op_into(y, waiting.dropout)},
                 device::stream_of(x_));
    waiting.finish(y);
    if (norm_.bias != nullptr && norm_.bias->trainable)
      add_bias_gradient(norm_.bias->gradient, dy.view({rows_, width_}));
    return dx;
  }

 private:
  kernels::Norm op_into(const at::Tensor& y, std::optional<Dropout>& dropout) const {
    return {.x = device::buffer(x_),
            .weight = device::buffer(norm_.weight->value),
            .bias = device::buffer(value_of(norm_.bias)),
            .y = device::buffer(y),
            .mean = device::floats(mean_),
            .inverse_rms = device::floats(inverse_rms_),
            .rows = rows_,
            .width = width_,
            .eps = static_cast<float>(norm_.eps),
            .dropout = dropout_op(dropout, y)};
  }

  Norm norm_;
  at::Tensor x_;
  int64_t width_;
  int64_t rows_;
  at::Tensor inverse_rms_;
  at::Tensor mean_;
};

/// The residual is the total of `terms`. With `copies`, it is a buffer that the caller may change.
Normed normalise(const ResidualSum& terms, const Norm& norm, bool copies = false,
                 std::optional<Dropout> dropout = {}) {
  const at::Tensor& x = terms.residual;
  const bool adds = terms.branch.defined();
  const at::Tensor sum = adds || copies ? at::empty(x.sizes(), x.options()) : at::Tensor();
  const auto call = std::make_shared<const NormCall>(norm, adds ? sum : x);
  const auto waiting = std::make_shared<WaitingWork>();
  const Backward backward = [call, waiting](const Tensors& gradients) -> Tensors {
    const at::Tensor dx = call->backward(gradients, *waiting);
    return {dx, dx};
  };
  const Tensors outputs =
      differentiable({x, terms.branch}, std::array{norm.weight, norm.bias}, [&] {
        const ResidualSum dense =
            adds ? ResidualSum(x.contiguous(), terms.branch.contiguous()) : ResidualSum(call->x());
        const at::Tensor y = call->forward(dense, sum, dropout);
        return std::pair{Tensors{y, sum.defined() ? sum : call->x()}, backward};
      });
  Activation y(outputs[0], [call] { return call->rebuild(); });
  y.waiting = waiting;
  y.dropout = std::move(dropout);
  return {y, outputs[1]};
}

}  // namespace

Activation Norm::operator()(const at::Tensor& x) const {
  return normalise(x, *this).y;
}

ResidualSum ResidualSum::from_chain(const Tensors& chain) {
  return {chain.at(0), chain.size() > 1 ? chain[1] : at::Tensor()};
}

at::Tensor ResidualSum::total() const {
  return branch.defined() ? residual + branch : residual;
}

Tensors ResidualSum::to_chain() const {
  if (!branch.defined() || residual.requires_grad() || branch.requires_grad()) return {total()};
  return {residual, branch};
}

ResidualBlock::ResidualBlock(const ResidualSum& x, const Norm& norm, const Linear& last,
                             std::optional<Dropout> dropout)
    // The norm's backward pass needs the sum of two terms as it is.
    : last_(last), adds_onto_residual_(last.is_plain() && !x.branch.defined()) {
  const at::IntArrayRef shape = x.residual.sizes();
  TORCH_CHECK(shape.size() == 2 && shape[1] == norm.weight->count() && shape[1] == last.outputs(),
              "a residual block of width ", last.outputs(), " cannot take the shape ", shape);
  Normed normed = normalise(x, norm, adds_onto_residual_, std::move(dropout));
  normed_ = std::move(normed.y);
  residual_ = std::move(normed.residual);
}

ResidualSum ResidualBlock::end(const Activation& inner, const at::Tensor& row_keys) {
  ResidualSum output = adds_onto_residual_
                           ? ResidualSum(last_.without_bias(inner, row_keys, residual_))
                           : ResidualSum(residual_, last_(inner, row_keys));
  normed_ = at::Tensor();
  residual_.reset();
  return output;
}

Normed rms_norm(const at::Tensor& input, const Parameter& weight, double eps) {
  return normalise(input, {Norm::Kind::rms, &weight, nullptr, eps});
}

}  // namespace shardvox::nn
