#include "engine/nn/ops.h"

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "kernels/dropout.h"
#include "kernels/rms_norm.h"
#include "kernels/rope.h"
#include "kernels/swiglu.h"

namespace shardvox::nn {
namespace {

using device::buffer;
using device::stream_of;

float* floats(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

at::Tensor dense(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous() : tensor;
}

at::Tensor rotate(const at::Tensor& tensor, const at::Tensor& cos, const at::Tensor& sin,
                  float direction) {
  const at::Tensor x =
      tensor.stride(2) == 1 && tensor.stride(1) == tensor.size(2) ? tensor : tensor.contiguous();
  at::Tensor y = at::empty(x.sizes(), x.options());
  kernels::run(kernels::Rope{buffer(x), x.stride(0), buffer(y), floats(cos), floats(sin), x.size(0),
                             x.size(1), x.size(2) / 2, direction},
               stream_of(x));
  return y;
}

}  // namespace

Normed rms_norm(const at::Tensor& input, const Parameter& weight, double eps) {
  const at::Tensor x = input.detach().contiguous();
  const int64_t width = weight.count();
  const int64_t rows = x.numel() / width;
  const at::Tensor inverse = at::empty({rows}, x.options().dtype(at::kFloat));
  const auto normalise = [=, &weight] {
    at::Tensor y = at::empty_like(x);
    kernels::run(kernels::RmsNorm{buffer(x), buffer(weight.value), buffer(y), floats(inverse), rows,
                                  width, static_cast<float>(eps)},
                 stream_of(x));
    return y;
  };
  const Backward backward = [=, &weight](const Tensors& gradients) -> Tensors {
    if (!gradients[0].defined()) return {gradients[1]};
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor bypass = dense(gradients[1]);
    const at::Tensor dx = at::empty_like(x);
    const at::Tensor scratch =
        weight.trainable ? at::empty({kernels::RmsNormBackward::kParts, width}, inverse.options())
                         : at::Tensor();
    kernels::run(kernels::RmsNormBackward{buffer(x), buffer(weight.value), floats(inverse),
                                          buffer(dy), buffer(bypass), buffer(dx),
                                          floats(weight.gradient), floats(scratch), rows, width},
                 stream_of(x));
    return {dx};
  };
  const Tensors outputs = differentiable(
      {input, weight.value}, [&] { return std::pair{Tensors{normalise(), x}, backward}; });
  return {{outputs[0], normalise}, outputs[1]};
}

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

at::Tensor rope(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const Backward backward = [=](const Tensors& dy) -> Tensors {
    return {rotate(dy[0], cos, sin, -1)};
  };
  return differentiable({x},
                        [&] { return std::pair{Tensors{rotate(x, cos, sin, 1)}, backward}; })[0];
}

at::Tensor dropout(const at::Tensor& x, const at::Tensor& row_keys, std::uint64_t key,
                   double rate) {
  const at::Tensor from = x.contiguous();
  at::Tensor y = at::empty(x.sizes(), x.options());
  const auto* keys = static_cast<const std::uint64_t*>(row_keys.const_data_ptr());
  kernels::run(kernels::Dropout{buffer(from), buffer(y), keys, key, x.size(0), x.size(1),
                                static_cast<float>(rate)},
               stream_of(x));
  return y;
}

}  // namespace shardvox::nn
