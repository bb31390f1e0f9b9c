#include "engine/nn/ops.h"

#include <c10/core/GradMode.h>

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "kernels/bias.h"
#include "kernels/swiglu.h"

namespace shardvox::nn {
namespace {

using device::buffer;
using device::stream_of;

/// gelu(input + bias). Given `bias_parameter`, it also forms the bias's gradient.
at::Tensor gelu(const at::Tensor& input, const at::Tensor& bias, const Parameter* bias_parameter) {
  const at::Tensor x = input.detach().contiguous();
  const int64_t width = x.size(-1);
  const int64_t rows = x.numel() / width;
  const bool trains_bias = bias_parameter != nullptr && bias_parameter->trainable;
  const bool keeps_x = c10::GradMode::is_enabled() && (input.requires_grad() || trains_bias);
  const Backward backward = [=](const Tensors& gradients) -> Tensors {
    const at::Tensor dy = gradients[0].contiguous();
    kernels::run(
        kernels::BiasGeluBackward{buffer(x), buffer(bias), buffer(dy), buffer(x), rows, width},
        stream_of(x));
    if (trains_bias) add_bias_gradient(bias_parameter->gradient, x.view({rows, width}));
    return {x};
  };
  return differentiable({input}, std::array{bias_parameter}, [&] {
    const at::Tensor y = keeps_x ? at::empty(x.sizes(), x.options()) : x;
    kernels::run(kernels::BiasGelu{buffer(x), buffer(bias), buffer(y), rows, width}, stream_of(x));
    return std::pair{Tensors{y}, backward};
  })[0];
}

}  // namespace

Activation swiglu(const at::Tensor& gate_up, std::optional<Dropout> dropout) {
  const at::Tensor x = gate_up.detach().contiguous();
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / 2;
  const auto op_into = [=](const at::Tensor& y, std::optional<Dropout>& masks) {
    return kernels::SwiGlu{buffer(x), buffer(y), rows, width, dropout_op(masks, y)};
  };
  const auto activate = [=](std::optional<Dropout>& masks) {
    at::Tensor y = at::empty({rows, width}, x.options());
    kernels::run(op_into(y, masks), stream_of(x));
    return y;
  };
  const auto waiting = std::make_shared<WaitingWork>();
  const Backward backward = [=](const Tensors& gradients) -> Tensors {
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor y = waiting->prepare(dy);
    kernels::run(kernels::SwiGluBackward{buffer(x), buffer(dy), buffer(x), rows, width,
                                         op_into(y, waiting->dropout)},
                 stream_of(x));
    waiting->finish(y);
    return {x};
  };
  Activation y =
      differentiable({gate_up}, [&] { return std::pair{Tensors{activate(dropout)}, backward}; })[0];
  y.rebuild = [activate] {
    std::optional<Dropout> none;
    return activate(none);
  };
  y.waiting = waiting;
  y.dropout = std::move(dropout);
  return y;
}

at::Tensor linear_gelu(const Linear& linear, const Activation& x, const at::Tensor& row_keys) {
  return gelu(linear.without_bias(x, row_keys), linear.bias(), /*bias_parameter=*/nullptr);
}

at::Tensor bias_gelu(const at::Tensor& x, const Parameter& bias) {
  TORCH_CHECK(x.size(-1) == bias.count(), bias.name, " does not suit the shape ", x.sizes());
  return gelu(x, bias.value, &bias);
}

at::Tensor add_rows(const at::Tensor& x, const Parameter& table, const at::Tensor& rows) {
  const Backward backward = [&table, rows](const Tensors& dy) -> Tensors {
    if (table.trainable) table.gradient.index_add_(0, rows, cast(dy[0], at::kFloat));
    return dy;
  };
  return differentiable({x}, std::array{&table}, [&] {
    return std::pair{Tensors{x + table.value.index_select(0, rows)}, backward};
  })[0];
}

}  // namespace shardvox::nn
