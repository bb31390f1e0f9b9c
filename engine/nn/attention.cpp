#include "engine/nn/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "engine/nn/transfer.h"
#include "kernels/attention.h"

namespace shardvox::nn {
namespace {

/// In fp32, with each row's heads together.
at::Tensor widened(const at::Tensor& x) {
  return cast(x.stride(2) == 1 && x.stride(1) == x.size(2) ? x : x.contiguous(), at::kFloat);
}

/// The kernel's view of widened tensors.
kernels::Attention describe(const Tensors& qkv, const at::Tensor& out, const at::Tensor& log_sum,
                            const std::vector<int64_t>& lengths, bool causal) {
  const auto heads = [&](int i) {
    return kernels::Heads{qkv[i].const_data_ptr<float>(), qkv[i].stride(0)};
  };
  return {heads(0), heads(1),    heads(2),       out.data_ptr<float>(), log_sum.data_ptr<float>(),
          lengths,  out.size(1), qkv[1].size(1), out.size(2),           causal};
}

at::Tensor attend_on_cpu(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const std::vector<int64_t>& lengths, bool causal) {
  const at::ScalarType type = q.scalar_type();
  const auto inputs = [saved = Tensors{q.detach(), k.detach(), v.detach()}] {
    return Tensors{widened(saved[0]), widened(saved[1]), widened(saved[2])};
  };
  return differentiable({q, k, v}, [&] {
    const at::Tensor wide_out = at::empty(q.sizes());
    const at::Tensor log_sum = at::empty({q.size(0), q.size(1)});
    kernels::run_cpu(describe(inputs(), wide_out, log_sum, lengths, causal));
    const at::Tensor out = cast(wide_out, type);
    const Backward backward = [=](const Tensors& dout) {
      const Tensors qkv = inputs();
      const Tensors d{at::empty(qkv[0].sizes()), at::empty(qkv[1].sizes()),
                      at::empty(qkv[2].sizes())};
      kernels::run_cpu(kernels::AttentionBackward{
          describe(qkv, widened(out), log_sum, lengths, causal),
          widened(dout[0].contiguous()).const_data_ptr<float>(), d[0].data_ptr<float>(),
          d[1].data_ptr<float>(), d[2].data_ptr<float>()});
      return Tensors{cast(d[0], type), cast(d[1], type), cast(d[2], type)};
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
    const auto whole = [&](const Tensors& parts) { return parts[i].transpose(0, 1).unsqueeze(0); };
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
  TORCH_CHECK(q.size(0) == packing.rows && k.size(0) == packing.rows && k.sizes() == v.sizes() &&
                  q.size(2) == k.size(2) && k.size(1) > 0 && q.size(1) % k.size(1) == 0,
              "attention over ", packing.rows, " rows cannot take the shapes ", q.sizes(), ", ",
              k.sizes(), " and ", v.sizes());
  return (q.is_cuda() ? attend_on_cuda(q, k, v, packing, causal)
                      : attend_on_cpu(q, k, v, packing.lengths, causal))
      .flatten(1);
}

}  // namespace shardvox::nn
