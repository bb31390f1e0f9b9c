#include "engine/nn/rotary.h"

#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "kernels/rope.h"

namespace shardvox::nn {
namespace {

/// One use of QkvHeads, with what its backward pass needs.
struct QkvCall {
  QkvHeads shape;
  int64_t rows;
  at::TensorOptions options;
  at::Tensor cos;
  at::Tensor sin;
  at::Tensor qkv;  ///< these two only with norms
  at::Tensor inverse_rms;

  int64_t qk_heads() const { return shape.heads + shape.kv_heads; }
  int64_t width() const { return (qk_heads() + shape.kv_heads) * shape.head_size; }

  kernels::QkRope describe(const at::Tensor& x, const at::Tensor& y) const {
    return {.x = device::buffer(x),
            .x_stride = width(),
            .y = device::buffer(y),
            .y_stride = y.defined() ? y.size(1) : 0,
            .cos = device::floats(cos),
            .sin = device::floats(sin),
            .rows = rows,
            .q_heads = shape.heads,
            .k_heads = shape.kv_heads,
            .half = shape.head_size / 2,
            .q_weight = device::buffer(value_of(shape.q_norm)),
            .k_weight = device::buffer(value_of(shape.k_norm)),
            .inverse_rms = device::floats(inverse_rms),
            .eps = static_cast<float>(shape.norm_eps)};
  }

  /// Some of the heads that lie side by side in `matrix`.
  at::Tensor heads_of(const at::Tensor& matrix, int64_t first, int64_t count) const {
    return matrix.as_strided({rows, count, shape.head_size}, {matrix.size(1), shape.head_size, 1},
                             matrix.storage_offset() + first * shape.head_size);
  }

  Tensors forward(const at::Tensor& x) {
    at::Tensor y = x;  // in place, unless the norms' backward pass needs x
    if (shape.q_norm != nullptr) {
      qkv = x;
      inverse_rms = at::empty({rows, qk_heads()}, options.dtype(at::kFloat));
      y = at::empty({rows, qk_heads() * shape.head_size}, options);
    }
    kernels::run(describe(x, y), device::stream_of(x));
    return {heads_of(y, 0, shape.heads), heads_of(y, shape.heads, shape.kv_heads),
            heads_of(x, qk_heads(), shape.kv_heads)};
  }

  Tensors backward(const Tensors& gradients) const {
    const auto dense = [&](const at::Tensor& gradient, int64_t heads) {
      return gradient.defined() ? gradient.contiguous()
                                : at::zeros({rows, heads, shape.head_size}, options);
    };
    const auto gradient_of = [](const Parameter* weight) {
      return weight == nullptr ? nullptr : device::floats(weight->gradient);
    };
    const at::Tensor dq = dense(gradients[0], shape.heads);
    const at::Tensor dk = dense(gradients[1], shape.kv_heads);
    const at::Tensor dv = dense(gradients[2], shape.kv_heads);
    const at::Tensor dx = at::empty({rows, width()}, options);
    kernels::QkRopeBackward op{.forward = describe(qkv, {}),
                               .dq = device::buffer(dq),
                               .dk = device::buffer(dk),
                               .dv = device::buffer(dv),
                               .dx = device::buffer(dx),
                               .dq_weight = gradient_of(shape.q_norm),
                               .dk_weight = gradient_of(shape.k_norm)};
    const at::Tensor scratch =
        op.trains() ? at::empty({qk_heads(), kernels::QkRopeBackward::kParts, shape.head_size},
                                options.dtype(at::kFloat))
                    : at::Tensor();
    op.scratch = device::floats(scratch);
    kernels::run(op, device::stream_of(dx));
    return {dx};
  }
};

}  // namespace

Tensors QkvHeads::operator()(const at::Tensor& qkv, const at::Tensor& cos,
                             const at::Tensor& sin) const {
  const auto call = std::make_shared<QkvCall>(QkvCall{*this, qkv.size(0), qkv.options(), cos, sin});
  TORCH_CHECK(qkv.dim() == 2 && qkv.size(1) == call->width() && cos.size(0) == qkv.size(0),
              "Q, K and V of width ", call->width(), " at ", cos.size(0),
              " positions cannot have the shape ", qkv.sizes());
  return differentiable({qkv}, std::array{q_norm, k_norm}, [&] {
    const Backward backward = [call](const Tensors& gradients) {
      return call->backward(gradients);
    };
    return std::pair{call->forward(qkv.detach().contiguous()), backward};
  });
}

}  // namespace shardvox::nn
