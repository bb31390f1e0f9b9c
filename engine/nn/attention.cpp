#include "engine/nn/attention.h"

#include <ATen/ceil_div.h>
#include <c10/core/GradMode.h>

#include "engine/device/cuda.h"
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

/// For a rehearsal of a GPU's backward pass. Its kernels write the gradients in their own type, but
/// sum that of q in fp32, in whole tiles for each sequence.
Tensors gradients_as_on_gpu(const Tensors& qkv, const Sequences& sequences) {
  constexpr int64_t kTileRows = 128;
  constexpr int64_t kTileColumns = 32;
  const at::Tensor& q = qkv[0];
  const int64_t rows = q.size(0) + kTileRows * std::ssize(sequences.query_lengths);
  const at::Tensor sums =
      q.new_empty({rows, q.size(1), at::round_up(q.size(2), kTileColumns)}, at::kFloat);
  count_attention(q, sequences, kBackwardProducts);
  return {q.new_empty(q.sizes()), q.new_empty(qkv[1].sizes()), q.new_empty(qkv[2].sizes())};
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
      if (is_gpu(out.device())) return gradients_as_on_gpu(saved, sequences);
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

/// A rehearsal knows no card. It takes fp16 for the sign of an old one, which needs more memory.
bool card_has_flash(const at::Tensor& q) {
  return q.is_meta() ? q.scalar_type() != at::kHalf
                     : device::cuda::is_ampere_or_later(q.get_device());
}

bool flash_takes(const at::Tensor& q, const Packing& queries) {
  constexpr int64_t kLargestHead = 192;  // beyond it, the backward pass needs an A100 or an H100
  // Given at most one query a sequence, flash attention assumes that each has one.
  const bool some_lack_their_query =
      std::ranges::max(queries.lengths) == 1 && queries.rows < std::ssize(queries.lengths);
  return q.scalar_type() != at::kFloat && q.size(2) <= kLargestHead && !some_lack_their_query &&
         card_has_flash(q);
}

/// With zeros after each head, up to a size that a GPU's kernels take.
at::Tensor with_padded_heads(const at::Tensor& x) {
  constexpr int64_t kHeadSizeMultiple = 8;
  const int64_t beyond = x.size(2) % kHeadSizeMultiple;
  return beyond == 0 ? x : at::constant_pad_nd(x, {0, kHeadSizeMultiple - beyond});
}

/// With each head once for every query head that it serves.
at::Tensor with_heads(const at::Tensor& x, int64_t heads) {
  if (x.size(1) == heads) return x;
  return x.unsqueeze(2).expand({-1, -1, heads / x.size(1), -1}).contiguous().flatten(1, 2);
}

at::Tensor attend_by_flash(const Tensors& qkv, const Packing& queries, const Packing& keys,
                           bool causal, double scale) {
  return std::get<0>(at::_flash_attention_forward(
      qkv[0], qkv[1], qkv[2], queries.starts, keys.starts, std::ranges::max(queries.lengths),
      std::ranges::max(keys.lengths), /*dropout_p=*/0, causal, /*return_debug_mask=*/false, scale));
}

/// LibTorch's memory-efficient kernels take any card, type and head size, but no grouped heads.
at::Tensor attend_by_efficient(const Tensors& qkv, const Packing& queries, const Packing& keys,
                               bool causal, double scale) {
  constexpr int64_t kNoMask = 0;
  constexpr int64_t kCausalFromTheEnd = 2;
  const bool has_backward =
      c10::GradMode::is_enabled() && std::ranges::any_of(qkv, &at::Tensor::requires_grad);
  const auto outputs = at::_efficient_attention_forward(
      qkv[0].unsqueeze(0), qkv[1].unsqueeze(0), qkv[2].unsqueeze(0), /*bias=*/{}, queries.starts,
      keys.starts, std::ranges::max(queries.lengths), std::ranges::max(keys.lengths),
      /*dropout_p=*/0, causal ? kCausalFromTheEnd : kNoMask, /*compute_log_sumexp=*/has_backward,
      scale);
  return std::get<0>(outputs).squeeze(0);
}

at::Tensor attend_on_gpu(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const Packing& queries, const Packing& keys, bool causal) {
  if (queries.rows == 0) return q;
  const bool by_flash = flash_takes(q, queries);
  const int64_t head_size = q.size(2);
  const int64_t key_heads = by_flash ? k.size(1) : q.size(1);
  const Tensors qkv{with_padded_heads(q), with_heads(with_padded_heads(k), key_heads),
                    with_heads(with_padded_heads(v), key_heads)};
  const double scale = 1 / std::sqrt(static_cast<double>(head_size));
  const auto attend = by_flash ? attend_by_flash : attend_by_efficient;
  const at::Tensor out =
      q.is_meta() ? attend_on_cpu(qkv[0], qkv[1], qkv[2], {queries.lengths, keys.lengths, causal})
                  : attend(qkv, queries, keys, causal, scale);
  return out.size(2) == head_size ? out : out.narrow(2, 0, head_size);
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
  if (is_gpu(q.device())) return attend_on_gpu(q, k, v, queries, keys, causal).flatten(1);
  return attend_on_cpu(q, k, v, {queries.lengths, keys.lengths, causal}).flatten(1);
}

at::Tensor attention_with_bias(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                               const at::Tensor& bias) {
  // A GPU's fused kernel prepares no backward pass for the bias alone.
  const bool trains_only_bias =
      bias.requires_grad() && !q.requires_grad() && !k.requires_grad() && !v.requires_grad();
  if (q.is_cuda() && !trains_only_bias) {
    return at::scaled_dot_product_attention(q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0),
                                            bias.unsqueeze(0))
        .squeeze(0);
  }
  // A CPU's fused kernel gives no gradient for a bias. In a rehearsal, the probabilities stand for
  // the bias that a GPU keeps.
  const double scale = 1 / std::sqrt(static_cast<double>(q.size(2)));
  return at::bmm(at::baddbmm(bias, q, k.transpose(1, 2), /*beta=*/1, scale).softmax(2), v);
}

}  // namespace shardvox::nn
