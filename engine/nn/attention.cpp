#include "engine/nn/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "engine/nn/transfer.h"

namespace shardvox::nn {
namespace {

/// Some rows of [rows, heads, head size] as a batch of one: [1, heads, length, head size].
at::Tensor sequence(const at::Tensor& packed, int64_t first, int64_t length) {
  return packed.narrow(0, first, length).transpose(0, 1).unsqueeze(0);
}

/// LibTorch's CPU flash attention takes no packed batch, so it runs once per sequence.
at::Tensor attend_on_cpu(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const std::vector<int64_t>& lengths, bool causal) {
  const at::ScalarType wide = product_type(q);
  return differentiable({q, k, v}, [&] {
    const Tensors inputs{q.detach(), k.detach(), v.detach()};
    const auto part = [wide](const at::Tensor& packed, int64_t first, int64_t length) {
      return sequence(cast(packed.narrow(0, first, length), wide), 0, length);
    };
    const at::Tensor out = at::empty(q.sizes(), q.options());
    Tensors log_sums;
    int64_t first = 0;
    for (const int64_t length : lengths) {
      const auto [own, log_sum] = at::_scaled_dot_product_flash_attention_for_cpu(
          part(inputs[0], first, length), part(inputs[1], first, length),
          part(inputs[2], first, length), 0, causal);
      sequence(out, first, length).copy_(own);
      log_sums.push_back(log_sum);
      first += length;
    }
    const Backward backward = [=](const Tensors& dout) {
      Tensors gradients;
      for (const at::Tensor& input : inputs)
        gradients.push_back(at::empty(input.sizes(), input.options()));
      int64_t at = 0;
      for (std::size_t index = 0; index < lengths.size(); at += lengths[index++]) {
        const auto own = [&](const at::Tensor& packed) { return part(packed, at, lengths[index]); };
        const auto [dq, dk, dv] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
            own(dout[0]), own(inputs[0]), own(inputs[1]), own(inputs[2]), own(out), log_sums[index],
            0, causal);
        sequence(gradients[0], at, lengths[index]).copy_(dq);
        sequence(gradients[1], at, lengths[index]).copy_(dk);
        sequence(gradients[2], at, lengths[index]).copy_(dv);
      }
      return gradients;
    };
    return std::pair{Tensors{out}, backward};
  })[0];
}

bool flash_takes(const at::Tensor& q) {
  return q.scalar_type() != at::kFloat && q.size(2) % 8 == 0 && q.size(2) <= 192;
}

at::Tensor attend_on_cuda(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                          const Packing& packing, bool causal) {
  if (flash_takes(q)) {
    const int64_t longest = std::ranges::max(packing.lengths);
    return std::get<0>(at::_flash_attention_forward(q, k, v, packing.starts, packing.starts,
                                                    longest, longest, 0, causal, false));
  }
  const Tensors queries = q.split_with_sizes(packing.lengths);
  const Tensors keys = k.split_with_sizes(packing.lengths);
  const Tensors values = v.split_with_sizes(packing.lengths);
  Tensors outputs;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const auto whole = [&](const Tensors& parts) {
      return sequence(parts[i], 0, packing.lengths[i]);
    };
    outputs.push_back(at::scaled_dot_product_attention(whole(queries), whole(keys), whole(values),
                                                       {}, 0, causal, {}, /*enable_gqa=*/true)
                          .squeeze(0)
                          .transpose(0, 1));
  }
  return at::cat(outputs);
}

}  // namespace

Packing::Packing(std::vector<int64_t> sizes, at::Device device) : lengths(std::move(sizes)) {
  std::vector<int> offsets{0};
  for (const int64_t length : lengths) offsets.push_back(static_cast<int>(rows += length));
  starts = upload(at::tensor(offsets), device);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const Packing& packing, bool causal) {
  return (q.is_cuda() ? attend_on_cuda(q, k, v, packing, causal)
                      : attend_on_cpu(q, k, v, packing.lengths, causal))
      .flatten(1);
}

}  // namespace shardvox::nn
