#include "engine/nn/attention.h"

#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "engine/nn/rehearsal.h"
#include "engine/nn/transfer.h"
#include "kernels/attention.h"

namespace shardvox::nn {
namespace {

struct Sequences {
  std::vector<int64_t> query_lengths;
  std::vector<int64_t> key_lengths;
  bool causal;
};

void check_sequences(const Packing& queries, const Packing& keys, bool causal) {
  TORCH_CHECK(queries.lengths.size() == keys.lengths.size(), queries.lengths.size(),
              " sequences of queries cannot attend to ", keys.lengths.size(), " of keys");
  for (std::size_t i = 0; i < queries.lengths.size(); ++i) {
    const int64_t fewest = causal ? queries.lengths[i] : std::min<int64_t>(1, queries.lengths[i]);
    TORCH_CHECK(keys.lengths[i] >= fewest, "some of a sequence's ", queries.lengths[i],
                " queries would see none of its ", keys.lengths[i], " keys");
  }
}

/// In fp32, with each row's heads together.
at::Tensor widened(const at::Tensor& x) {
  const bool heads_adjoin = x.stride(2) == 1 && x.stride(1) == x.size(2);
  return cast(heads_adjoin ? x : x.contiguous(), at::kFloat);
}

/// The kernel's inputs.
struct WideQkv {
  explicit WideQkv(const Tensors& qkv)
      : q(widened(qkv[0])), k(widened(qkv[1])), v(widened(qkv[2])) {}

  kernels::Attention describe(const at::Tensor& out, const at::Tensor& log_sum,
                              const Sequences& sequences) const {
    const auto heads = [](const at::Tensor& x) {
      return kernels::Heads{x.const_data_ptr<float>(), x.stride(0)};
    };
    return {.q = heads(q),
            .k = heads(k),
            .v = heads(v),
            .out = out.data_ptr<float>(),
            .log_sum = log_sum.data_ptr<float>(),
            .lengths = sequences.query_lengths,
            .heads = q.size(1),
            .kv_heads = k.size(1),
            .head_size = q.size(2),
            .causal = sequences.causal,
            .key_lengths = sequences.key_lengths};
  }

  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
};

constexpr int kForwardProducts = 2;   // the scores, and their sum over the values
constexpr int kBackwardProducts = 5;  // the scores again, and four gradients

void count_attention(const at::Tensor& q, const Sequences& sequences, int products) {
  int64_t pairs = 0;
  for (std::size_t i = 0; i < sequences.query_lengths.size(); ++i) {
    const int64_t queries = sequences.query_lengths[i];
    const int64_t masked = sequences.causal ? queries * (queries - 1) / 2 : 0;
    pairs += queries * sequences.key_lengths[i] - masked;
  }
  Rehearsal::count(
      {.attention_flop = static_cast<double>(2 * pairs * q.size(1) * q.size(2) * products)});
}

/// In a rehearsal it also stands for a GPU's fused kernels, which keep the same tensors.
at::Tensor attend_on_cpu(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const Sequences& sequences) {
  const at::ScalarType type = q.scalar_type();
  const at::TensorOptions fp32 = q.options().dtype(at::kFloat);
  const bool has_data = !q.is_meta();
  const Tensors saved{q.detach(), k.detach(), v.detach()};
  return differentiable({q, k, v}, [&] {
    const at::Tensor wide_out = at::empty(q.sizes(), fp32);
    const at::Tensor log_sum = at::empty({q.size(0), q.size(1)}, fp32);
    if (has_data) {
      kernels::run_cpu(WideQkv(saved).describe(wide_out, log_sum, sequences));
    } else {
      count_attention(q, sequences, kForwardProducts);
    }
    const at::Tensor out = cast(wide_out, type);

    const Backward backward = [=](const Tensors& d_out) {
      const at::Tensor dq = at::empty(saved[0].sizes(), fp32);
      const at::Tensor dk = at::empty(saved[1].sizes(), fp32);
      const at::Tensor dv = at::empty(saved[2].sizes(), fp32);
      if (has_data) {
        kernels::run_cpu(kernels::AttentionBackward{
            .forward = WideQkv(saved).describe(widened(out), log_sum, sequences),
            .dout = widened(d_out[0].contiguous()).const_data_ptr<float>(),
            .dq = dq.data_ptr<float>(),
            .dk = dk.data_ptr<float>(),
            .dv = dv.data_ptr<float>()});
      } else {
        count_attention(saved[0], sequences, kBackwardProducts);
      }
      return Tensors{cast(dq, type), cast(dk, type), cast(dv, type)};
    };
    return std::pair{Tensors{out}, backward};
  })[0];
}

bool flash_takes(const at::Tensor& q, const Packing& queries) {
  constexpr int64_t kLargestHead = 192;  // beyond it, the backward pass needs an A100 or an H100
  // Given at most one query a sequence, flash attention assumes that each has one.
  const bool some_lack_their_query =
      std::ranges::max(queries.lengths) == 1 && queries.rows < std::ssize(queries.lengths);
  return q.scalar_type() != at::kFloat && q.size(2) <= kLargestHead && !some_lack_their_query;
}

/// With zeros after each head, up to a size that flash attention takes.
at::Tensor padded_for_flash(const at::Tensor& x) {
  constexpr int64_t kHeadSizeMultiple = 8;
  const int64_t beyond = x.size(2) % kHeadSizeMultiple;
  return beyond == 0 ? x : at::constant_pad_nd(x, {0, kHeadSizeMultiple - beyond});
}

at::Tensor attend_by_flash(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                           const Packing& queries, const Packing& keys, bool causal) {
  const int64_t head_size = q.size(2);
  const at::Tensor padded_q = padded_for_flash(q);
  const at::Tensor padded_k = padded_for_flash(k);
  const at::Tensor padded_v = padded_for_flash(v);
  at::Tensor out;
  if (q.is_meta()) {
    out = attend_on_cpu(padded_q, padded_k, padded_v, {queries.lengths, keys.lengths, causal});
  } else {
    out = std::get<0>(at::_flash_attention_forward(
        padded_q, padded_k, padded_v, queries.starts, keys.starts,
        std::ranges::max(queries.lengths), std::ranges::max(keys.lengths), /*dropout_p=*/0, causal,
        /*return_debug_mask=*/false, /*scale=*/1 / std::sqrt(static_cast<double>(head_size))));
  }
  return out.size(2) == head_size ? out : out.narrow(2, 0, head_size);
}

/// Whether LibTorch has no fused kernel for these on a GPU, and keeps every probability.
bool is_unfused(const at::Tensor& q, const at::Tensor& k) {
  constexpr int64_t kHeadSizeMultiple = 4;
  const bool shares_key_heads = k.size(1) != q.size(1);
  return q.scalar_type() == at::kFloat && (shares_key_heads || q.size(2) % kHeadSizeMultiple != 0);
}

at::Tensor attend_by_sequence(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                              const Packing& queries, const Packing& keys, bool causal) {
  const Tensors qs = q.split_with_sizes(queries.lengths);
  const Tensors ks = k.split_with_sizes(keys.lengths);
  const Tensors vs = v.split_with_sizes(keys.lengths);
  const auto heads_first = [](const at::Tensor& x) { return x.transpose(0, 1).unsqueeze(0); };
  Tensors outputs;
  for (std::size_t i = 0; i < qs.size(); ++i) {
    // LibTorch's own causal mask would make the two start together.
    const int64_t earlier_keys = keys.lengths[i] - queries.lengths[i];
    std::optional<at::Tensor> mask;
    if (causal && earlier_keys > 0) {
      mask = at::ones({queries.lengths[i], keys.lengths[i]}, q.options().dtype(at::kBool))
                 .tril_(earlier_keys);
    }
    const at::Tensor out = at::scaled_dot_product_attention(
        heads_first(qs[i]), heads_first(ks[i]), heads_first(vs[i]), mask, /*dropout_p=*/0,
        /*is_causal=*/causal && !mask, /*scale=*/{}, /*enable_gqa=*/true);
    outputs.push_back(out.squeeze(0).transpose(0, 1));
  }
  return at::cat(outputs);
}

}  // namespace

Packing::Packing(std::vector<int64_t> sizes, at::Device device) : lengths(std::move(sizes)) {
  std::vector<int> offsets{0};
  for (const int64_t length : lengths) {
    rows += length;
    offsets.push_back(static_cast<int>(rows));
  }
  starts = upload(at::tensor(offsets), device);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const Packing& packing, bool causal) {
  return attention(q, k, v, packing, packing, causal);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const Packing& queries, const Packing& keys, bool causal) {
  TORCH_CHECK(q.size(0) == queries.rows && k.size(0) == keys.rows && k.sizes() == v.sizes() &&
                  q.size(2) == k.size(2) && k.size(1) > 0 && q.size(1) % k.size(1) == 0,
              "attention of ", queries.rows, " rows over ", keys.rows, " cannot take the shapes ",
              q.sizes(), ", ", k.sizes(), " and ", v.sizes());
  check_sequences(queries, keys, causal);
  if (is_gpu(q.device())) {
    if (flash_takes(q, queries)) return attend_by_flash(q, k, v, queries, keys, causal).flatten(1);
    if (q.is_cuda() || is_unfused(q, k))
      return attend_by_sequence(q, k, v, queries, keys, causal).flatten(1);
  }
  return attend_on_cpu(q, k, v, {queries.lengths, keys.lengths, causal}).flatten(1);
}

}  // namespace shardvox::nn
