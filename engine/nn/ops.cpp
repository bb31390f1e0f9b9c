#include "engine/nn/ops.h"

#include <c10/core/GradMode.h>

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "kernels/bias.h"
#include "kernels/dropout.h"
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

kernels::DropoutMasks masks_over(const at::Tensor& x, const at::Tensor& row_keys,
                                 const std::vector<std::uint64_t>& keys, double rate) {
  static_assert(DropoutMasks::kMost == kernels::DropoutMasks::kMost);
  kernels::DropoutMasks masks{
      .row_keys = static_cast<const std::uint64_t*>(row_keys.const_data_ptr()),
      .count = static_cast<int>(keys.size()),
      .rows = x.size(0),
      .width = x.size(1),
      .rate = static_cast<float>(rate)};
  std::ranges::copy(keys, std::begin(masks.keys));
  return masks;
}

}  // namespace

Activation swiglu(const at::Tensor& gate_up) {
  const at::Tensor x = gate_up.detach().contiguous();
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / 2;
  const auto activate = [=] {
    at::Tensor y = at::empty({rows, width}, x.options());
    kernels::run(kernels::SwiGlu{buffer(x), buffer(y), rows, width}, stream_of(x));
    return y;
  };
  const Backward backward = [=](const Tensors& gradients) -> Tensors {
    const at::Tensor dy = gradients[0].contiguous();
    kernels::run(kernels::SwiGluBackward{buffer(x), buffer(dy), buffer(x), rows, width},
                 stream_of(x));
    return {x};
  };
  return {differentiable({gate_up}, [&] { return std::pair{Tensors{activate()}, backward}; })[0],
          activate};
}

at::Tensor linear_gelu(const Linear& linear, const Activation& x, const at::Tensor& row_keys) {
  return gelu(linear.without_bias(x, row_keys), linear.bias(), /*bias_parameter=*/nullptr);
}

at::Tensor bias_gelu(const at::Tensor& x, const Parameter& bias) {
  TORCH_CHECK(x.size(-1) == bias.count(), bias.name, " does not suit the shape ", x.sizes());
  return gelu(x, bias.value, &bias);
}

at::Tensor dropout(const at::Tensor& x, const at::Tensor& row_keys, std::uint64_t key,
                   double rate) {
  return DropoutMasks(row_keys, {key}, rate).apply(x).squeeze_(0);
}

DropoutMasks::DropoutMasks(at::Tensor row_keys, std::vector<std::uint64_t> keys, double rate)
    : row_keys_(std::move(row_keys)), keys_(std::move(keys)), rate_(rate) {
  TORCH_CHECK(keys_.size() <= kMost, "one launch takes at most ", kMost, " masks");
}

at::Tensor DropoutMasks::apply(const at::Tensor& x) const {
  const at::Tensor from = x.contiguous();
  at::Tensor y = at::empty({std::ssize(keys_), x.size(0), x.size(1)}, x.options());
  kernels::run(
      kernels::MultiDropout{buffer(from), buffer(y), masks_over(x, row_keys_, keys_, rate_)},
      stream_of(x));
  return y;
}

void DropoutMasks::add_backward(const at::Tensor& dy, const at::Tensor& dx) const {
  kernels::run(kernels::MultiDropoutBackward{buffer(dy), buffer(dx),
                                             masks_over(dx, row_keys_, keys_, rate_)},
               stream_of(dx));
}

}  // namespace shardvox::nn
