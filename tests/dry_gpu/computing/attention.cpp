// CPU kernels for flash attention and efficient attention. The arithmetic is that of PyTorch's own
// CPU attention, in fp32. This file only cuts the batch into sequences, and places the results.
#include <ATen/ATen.h>
#include <ATen/ceil_div.h>
#include <torch/library.h>

#include "tests/dry_gpu/computing/module.h"

namespace dry_gpu {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using OptionalInt = std::optional<int64_t>;

/// Efficient attention's custom_mask_type.
enum class Mask : std::uint8_t { none, causal_from_start, causal_from_end };

bool is_given(const Optional& tensor) {
  return tensor && tensor->defined();
}

/// Where the sequences lie: end to end from `starts`, or else along the first dimension.
struct Sequences {
  Optional starts;

  int64_t count(const Tensor& x) const {
    return is_given(starts) ? starts->numel() - 1 : x.size(0);
  }

  /// Of [..., rows, heads, size], one sequence as [1, heads, rows, size].
  Tensor at(const Tensor& x, int64_t index) const {
    if (!is_given(starts)) return x.narrow(0, index, 1).transpose(1, 2);
    const int* start = starts->const_data_ptr<int>() + index;
    return x.flatten(0, -3).slice(0, start[0], start[1]).unsqueeze(0).transpose(1, 2);
  }
};

struct Attention {
  Tensor q;
  Tensor k;
  Tensor v;
  Optional bias;
  Sequences queries;
  Sequences keys;
  int64_t most_queries;
  int64_t most_keys;
  Mask mask;
  std::optional<double> scale;
  /// One sequence's part of the log-sum-exp, as [1, heads, rows].
  std::function<Tensor(int64_t index, int64_t rows)> log_sum_of;

  struct Sequence {
    int64_t index;
    Tensor q;
    Tensor k;
    Tensor v;
    Tensor added;  ///< to the scores: the bias and the causal mask
  };

  /// Those that have queries.
  std::vector<Sequence> sequences() const {
    std::vector<Sequence> all;
    for (int64_t index = 0; index < queries.count(q); ++index) {
      Sequence own{index, queries.at(q, index).to(at::kFloat), keys.at(k, index).to(at::kFloat),
                   keys.at(v, index).to(at::kFloat)};
      const int64_t rows = own.q.size(2);
      const int64_t columns = own.k.size(2);
      TORCH_CHECK(!is_given(queries.starts) || (rows <= most_queries && columns <= most_keys),
                  "a packed sequence is longer than was stated");
      own.added = at::zeros({1, 1, rows, columns});
      const int64_t earlier_keys = mask == Mask::causal_from_end ? columns - rows : 0;
      if (mask != Mask::none) own.added.fill_(-INFINITY).triu_(earlier_keys + 1);
      if (is_given(bias)) own.added = own.added + bias->narrow(0, index, 1);
      if (rows > 0) all.push_back(std::move(own));
    }
    return all;
  }

  Tensor forward(bool keeps_log_sum) const {
    Tensor out = at::empty(q.sizes(), q.options());
    for (const Sequence& own : sequences()) {
      const auto [attended, log_sum] = at::_scaled_dot_product_flash_attention_for_cpu(
          own.q, own.k, own.v, /*dropout_p=*/0, /*is_causal=*/false, own.added, scale);
      queries.at(out, own.index).copy_(attended);
      if (keeps_log_sum) log_sum_of(own.index, own.q.size(2)).copy_(log_sum);
    }
    return out;
  }

  /// The gradients of q, k and v.
  std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& d_out, const Tensor& out) const {
    const Tensor dq = at::zeros(q.sizes(), q.options());
    const Tensor dk = at::zeros(k.sizes(), k.options());
    const Tensor dv = at::zeros(v.sizes(), v.options());
    for (const Sequence& own : sequences()) {
      const auto [own_dq, own_dk, own_dv] =
          at::_scaled_dot_product_flash_attention_for_cpu_backward(
              queries.at(d_out, own.index).to(at::kFloat), own.q, own.k, own.v,
              queries.at(out, own.index).to(at::kFloat), log_sum_of(own.index, own.q.size(2)),
              /*dropout_p=*/0, /*is_causal=*/false, own.added, scale);
      queries.at(dq, own.index).copy_(own_dq);
      keys.at(dk, own.index).copy_(own_dk);
      keys.at(dv, own.index).copy_(own_dv);
    }
    return {dq, dk, dv};
  }

  /// The fused CPU kernel gives none, so it is the softmax's own, of the unfused attention.
  Tensor bias_gradient(const Tensor& d_out) const {
    Tensor d_bias = at::zeros(bias->sizes(), bias->options());
    for (const Sequence& own : sequences()) {
      const Tensor probabilities = std::get<1>(at::_scaled_dot_product_attention_math(
          own.q, own.k, own.v, own.added, /*dropout_p=*/0, /*is_causal=*/false, {}, scale));
      const Tensor d_probabilities = queries.at(d_out, own.index).to(at::kFloat).matmul(own.v.mT());
      d_bias.narrow(0, own.index, 1)
          .copy_(at::_softmax_backward_data(d_probabilities, probabilities, -1, at::kFloat));
    }
    return d_bias;
  }
};

/// Flash attention's log-sum-exp is [heads, all rows] if packed, or else [batch, heads, rows].
auto flash_log_sum(const Tensor& log_sum, const Optional& starts) {
  return [=](int64_t index, int64_t rows) {
    if (!is_given(starts)) return log_sum.narrow(0, index, 1);
    return log_sum.narrow(1, starts->const_data_ptr<int>()[index], rows).unsqueeze(0);
  };
}

/// Efficient attention's is [sequences, heads, the most rows rounded up].
auto efficient_log_sum(const Tensor& log_sum) {
  return
      [=](int64_t index, int64_t rows) { return log_sum.narrow(0, index, 1).narrow(2, 0, rows); };
}

Mask flash_mask(bool causal) {
  return causal ? Mask::causal_from_end : Mask::none;
}

void require_plain(double dropout, bool has_other_options) {
  TORCH_CHECK(dropout == 0 && !has_other_options, "the dry GPU computes only plain attention");
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> flash_forward(
    const Tensor& q, const Tensor& k, const Tensor& v, const Optional& query_starts,
    const Optional& key_starts, int64_t most_queries, int64_t most_keys, double dropout,
    bool causal, bool /*return_debug_mask*/, std::optional<double> scale, OptionalInt window_left,
    OptionalInt window_right, const Optional& used_keys, const Optional& slopes) {
  require_plain(dropout, window_left || window_right || is_given(used_keys) || is_given(slopes));
  const Tensor log_sum = at::zeros(q.select(-1, 0).mT().sizes());
  const Attention attention{q,
                            k,
                            v,
                            {},
                            {query_starts},
                            {key_starts},
                            most_queries,
                            most_keys,
                            flash_mask(causal),
                            scale,
                            flash_log_sum(log_sum, query_starts)};
  return {attention.forward(/*keeps_log_sum=*/true), log_sum, {}, {}, {}};
}

std::tuple<Tensor, Tensor, Tensor> flash_backward(
    const Tensor& d_out, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
    const Tensor& log_sum, const Tensor& query_starts, const Tensor& key_starts,
    int64_t most_queries, int64_t most_keys, double /*dropout*/, bool causal,
    const Tensor& /*random_state*/, const Tensor& /*unused*/, std::optional<double> scale,
    OptionalInt /*window_left*/, OptionalInt /*window_right*/) {
  const Attention attention{q,
                            k,
                            v,
                            {},
                            {query_starts},
                            {key_starts},
                            most_queries,
                            most_keys,
                            flash_mask(causal),
                            scale,
                            flash_log_sum(log_sum, query_starts)};
  return attention.backward(d_out, out);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt> efficient_forward(
    const Tensor& q, const Tensor& k, const Tensor& v, const Optional& bias,
    const Optional& query_starts, const Optional& key_starts, OptionalInt most_queries,
    OptionalInt most_keys, double dropout, int64_t mask, bool keeps_log_sum,
    std::optional<double> scale, const Optional& used_keys, OptionalInt window) {
  constexpr int64_t kRowMultiple = 32;
  require_plain(dropout, is_given(used_keys) || window);
  const Sequences queries{query_starts};
  const int64_t rows = most_queries.value_or(q.size(1));
  const int64_t columns = most_keys.value_or(k.size(1));
  const int64_t kept_rows = keeps_log_sum ? at::round_up(rows, kRowMultiple) : 0;
  const Tensor log_sum = at::zeros({queries.count(q), q.size(2), kept_rows});
  const Attention attention{q,
                            k,
                            v,
                            bias,
                            queries,
                            {key_starts},
                            rows,
                            columns,
                            static_cast<Mask>(mask),
                            scale,
                            efficient_log_sum(log_sum)};
  return {attention.forward(keeps_log_sum), log_sum, {}, {}, rows, columns};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient_backward(
    const Tensor& d_out, const Tensor& q, const Tensor& k, const Tensor& v, const Optional& bias,
    const Tensor& out, const Optional& query_starts, const Optional& key_starts,
    int64_t most_queries, int64_t most_keys, const Tensor& log_sum, double /*dropout*/,
    const Tensor& /*seed*/, const Tensor& /*offset*/, int64_t mask, bool trains_bias,
    std::optional<double> scale, OptionalInt /*key_splits*/, OptionalInt /*window*/,
    bool /*shares_storage*/) {
  const Attention attention{q,
                            k,
                            v,
                            bias,
                            {query_starts},
                            {key_starts},
                            most_queries,
                            most_keys,
                            static_cast<Mask>(mask),
                            scale,
                            efficient_log_sum(log_sum)};
  const auto [dq, dk, dv] = attention.backward(d_out, out);
  return {dq, dk, dv, trains_bias ? attention.bias_gradient(d_out) : Tensor()};
}

}  // namespace

void add_attention_references() {
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__,
                                      __LINE__);  // never destroyed, like the CUDA operators'
  library.impl("_flash_attention_forward", flash_forward);
  library.impl("_flash_attention_backward", flash_backward);
  library.impl("_efficient_attention_forward", efficient_forward);
  library.impl("_efficient_attention_backward", efficient_backward);
}

}  // namespace dry_gpu
