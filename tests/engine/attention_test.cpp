#include "engine/nn/attention.h"
#include "tests/support/op_comparison.h"

namespace shardvox::tests {
namespace {

class Attention : public OpComparison {};

TEST_P(Attention, StaysWithinEachSequence) {
  const nn::Packing packing({1, 37, 5, 110}, device());
  const at::Tensor sequence = at::repeat_interleave(at::tensor(packing.lengths)).to(device());
  for (const at::ScalarType type : float_types()) {
    for (const auto& [size, causal] :
         {std::pair<int64_t, bool>{12, true}, {32, true}, {24, false}, {200, true}}) {
      nn::Model model(0);
      at::Tensor visible = sequence.unsqueeze(0) == sequence.unsqueeze(1);
      if (causal) visible = visible.tril();
      compare(
          model,
          {random({153, 6, size}, type), random({153, 2, size}, type),
           random({153, 2, size}, type)},
          [&, mask = causal](const Tensors& x) {
            return nn::attention(x[0], x[1], x[2], packing, mask);
          },
          [&](const Tensors& x) {
            const at::Tensor scores =
                at::einsum("qhd,khd->hqk", {x[0], x[1].repeat_interleave(3, 1)}) /
                std::sqrt(x[0].size(2));
            const at::Tensor probabilities =
                scores.masked_fill(visible.logical_not(), -INFINITY).softmax(2);
            return at::einsum("hqk,khd->qhd", {probabilities, x[2].repeat_interleave(3, 1)})
                .flatten(1);
          });
    }
  }
}

TEST_P(Attention, TakesViewsOfOneProductAndAnyLength) {
  const nn::Packing packing({3, 0, 801}, device());
  const auto fused = [&](const Tensors& x) {
    return nn::attention(x[0].select(1, 0), x[0].select(1, 1), x[0].select(1, 2), packing, false);
  };
  nn::Model model(0);
  compare(model, {random({804, 3, 2, 8})}, fused, [&](const Tensors& x) {
    Tensors outputs;
    for (const at::Tensor& own : x[0].split_with_sizes(packing.lengths)) {
      const Tensors qkv = own.permute({1, 2, 0, 3}).unbind();
      const at::Tensor probabilities = (qkv[0].matmul(qkv[1].mT()) / std::sqrt(8)).softmax(2);
      outputs.push_back(probabilities.matmul(qkv[2]).transpose(0, 1).flatten(1));
    }
    return at::cat(outputs);
  });
  for (const float bad : {NAN, INFINITY}) {
    const at::Tensor x = random({804, 3, 2, 8});
    x[1][0][0] = bad;
    const at::Tensor spoilt = fused({x}).isnan().any(1);
    EXPECT_TRUE(spoilt[1].item<bool>());
    EXPECT_EQ(spoilt.sum().item<int64_t>(), 1);
  }
  EXPECT_THROW(fused({random({803, 3, 2, 8})}), c10::Error);
}

TEST_P(Attention, TakesOtherSequencesForItsKeysThanForItsQueries) {
  const nn::Packing keys({9, 37, 550, 1}, device());
  for (const at::ScalarType type : float_types()) {
    for (const bool causal : {false, true}) {
      // Only without a mask may a sequence have more queries than keys.
      const nn::Packing queries({1, 37, 70, causal ? 1 : 131}, device());
      const auto plain = [&](const Tensors& x) {
        const Tensors q = x[0].split_with_sizes(queries.lengths);
        const Tensors k = x[1].repeat_interleave(3, 1).split_with_sizes(keys.lengths);
        const Tensors v = x[2].repeat_interleave(3, 1).split_with_sizes(keys.lengths);
        Tensors outputs;
        for (std::size_t i = 0; i < q.size(); ++i) {
          at::Tensor scores = at::einsum("qhd,khd->hqk", {q[i], k[i]}) / std::sqrt(q[i].size(2));
          const int64_t earlier_keys = k[i].size(0) - q[i].size(0);
          if (causal) scores = scores + at::full_like(scores, -INFINITY).triu(earlier_keys + 1);
          outputs.push_back(at::einsum("hqk,khd->qhd", {scores.softmax(2), v[i]}).flatten(1));
        }
        return at::cat(outputs);
      };
      nn::Model model(0);
      compare(
          model,
          {random({queries.rows, 6, 24}, type), random({keys.rows, 2, 24}, type),
           random({keys.rows, 2, 24}, type)},
          [&](const Tensors& x) { return nn::attention(x[0], x[1], x[2], queries, keys, causal); },
          plain);
    }
  }
}

TEST_P(Attention, AddsABiasToItsScoresAndGivesItAGradient) {
  nn::Model model(0);
  compare(
      model, {random({3, 37, 16}), random({3, 37, 16}), random({3, 37, 16}), random({3, 37, 37})},
      [](const Tensors& x) { return nn::attention_with_bias(x[0], x[1], x[2], x[3]); },
      [](const Tensors& x) {
        return (x[0].matmul(x[1].mT()) / std::sqrt(x[0].size(2)) + x[3]).softmax(2).matmul(x[2]);
      });
}

TEST_P(Attention, GivesItsBiasAGradientWhenNothingElseHasOne) {
  const at::Tensor x = random({3, 37, 16});
  const at::Tensor exact = x.to(at::kDouble);
  nn::Model model(0);
  compare(
      model, {random({3, 37, 37})},
      [&](const Tensors& bias) { return nn::attention_with_bias(x, x, x, bias[0]); },
      [&](const Tensors& bias) {
        return (exact.matmul(exact.mT()) / std::sqrt(x.size(2)) + bias[0]).softmax(2).matmul(exact);
      });
}

SHARDVOX_ON_EVERY_DEVICE(Attention);

}  // namespace
}  // namespace shardvox::tests
