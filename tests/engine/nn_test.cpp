// Each fused op, forward and backward, against plain ATen in fp64.
#include <c10/core/GradMode.h>
#include "engine/nn/norm.h"
#include "engine/nn/ops.h"
#include "engine/nn/rotary.h"
#include "engine/nn/vocabulary.h"
#include "kernels/random.h"
#include "tests/support/dropout_mask.h"
#include "tests/support/op_comparison.h"

namespace shardvox::tests {
namespace {

struct NoBatch : nn::Batch {
  std::string describe() const override { return ""; }
};

class Ops : public OpComparison {};

at::Tensor plain_rms_norm(const at::Tensor& x, const at::Tensor& weight) {
  return x * (x.square().mean(-1, true) + 0.01).rsqrt() * weight;
}

TEST_P(Ops, RmsNormWithItsResidual) {
  for (const at::ScalarType type : float_types()) {
    for (const int64_t width : {37, 264}) {
      nn::Model model(0);
      const nn::Parameter& weight = model.add_parameter("weight", constant_weight({width}, 0));
      compare(
          model, {random({131, width}, type)},
          [&](const Tensors& x) {
            const nn::Normed normed = nn::rms_norm(x[0], weight, 0.01);
            EXPECT_TRUE(at::equal(normed.y.rebuild(), normed.y.value));
            return normed.y.value + normed.residual * 0.5;
          },
          [](const Tensors& x) {
            return x[0] * (x[0].square().mean(1, true) + 0.01).rsqrt() * x[1] + x[0] * 0.5;
          });
    }
  }
}

TEST_P(Ops, AResidualBlockAddsItsInputAndItsLastBias) {
  for (const at::ScalarType type : float_types()) {
    for (const nn::Norm::Kind kind : {nn::Norm::Kind::rms, nn::Norm::Kind::layer}) {
      for (const int64_t width : {37, 136}) {
        nn::Model model(0);
        const nn::Norm norm{kind, &model.add_parameter("weight", constant_weight({width}, 0)),
                            &model.add_parameter("bias", constant_weight({width}, 0)), 0.01};
        const nn::Linear& last =
            nn::Linear::add(model, model.add_unit("unit"), {width}, {{"last", width, true}});
        const at::Tensor kept = at::tensor({66, 0, 7}, at::kLong).to(device());
        compare(
            model, {random({67, width}, type) + 1},
            [&](const Tensors& x) {
              nn::ResidualBlock all(x[0], norm, last);
              EXPECT_TRUE(at::equal(all.normed().rebuild(), all.normed().value));
              nn::ResidualBlock some(x[0], norm, last);
              some.keep_rows(kept);
              return at::cat({all.finish(all.normed(), {}),
                              some.finish(some.normed().value.index_select(0, kept), {})});
            },
            [&](const Tensors& x) {  // x, the norm's weight and bias, and the last layer's
              const at::Tensor normed = kind == nn::Norm::Kind::layer
                                            ? at::layer_norm(x[0], {width}, x[1], x[2], 0.01)
                                            : plain_rms_norm(x[0], x[1]) + x[2];
              const at::Tensor y = x[0] + at::linear(normed, x[3], x[4]);
              return at::cat({y, y.index_select(0, kept)});
            });
      }
    }
  }
}

TEST_P(Ops, ABlocksNormAddsTheBranchBeforeItAndAPlainProductAddsOntoItsInput) {
  for (const at::ScalarType type : float_types()) {
    for (const int64_t width : {37, 72}) {
      nn::Model model(0);
      nn::Unit& unit = model.add_unit("unit");
      const nn::Norm norm{nn::Norm::Kind::rms,
                          &model.add_parameter("weight", constant_weight({width}, 0)), nullptr,
                          0.01};
      const nn::Linear& plain = nn::Linear::add(model, unit, {width}, {{"plain", width}});
      const nn::Linear& biased = nn::Linear::add(model, unit, {width}, {{"biased", width, true}});
      compare(
          model, {random({67, width}, type)},
          [&](const Tensors& x) {
            nn::ResidualBlock first(x[0], norm, plain);
            nn::ResidualBlock second(first.end(first.normed(), {}), norm, biased);
            nn::ResidualBlock third(second.end(second.normed(), {}), norm, plain);
            EXPECT_TRUE(at::equal(third.normed().rebuild(), third.normed().value));
            return third.finish(third.normed(), {});
          },
          [](const Tensors& x) {  // x, the norm's weight, two weights and a bias
            at::Tensor y = x[0] + at::linear(plain_rms_norm(x[0], x[1]), x[2]);
            y = y + at::linear(plain_rms_norm(y, x[1]), x[3], x[4]);
            return y + at::linear(plain_rms_norm(y, x[1]), x[2]);
          });
    }
  }
}

TEST_P(Ops, ARowThatComesManyTimesHasItsGradientSummedInFp32) {
  constexpr int64_t kUses = 3001;  // in 16 bits, a sum of ones would stop at 256 or 2,048
  for (const at::ScalarType type : float_types()) {
    nn::Model model(0);
    const nn::Parameter& table = model.add_parameter("table", constant_weight({3, 5}, 0));
    bind(model, type);
    const at::Tensor rows = at::ones({kUses}, at::dtype(at::kLong).device(device()));
    const at::Tensor x = random({kUses, 5}, type).requires_grad_();
    const at::Tensor y = nn::add_rows(x, table, rows);
    EXPECT_TRUE(at::equal(y, x + table.value[1]));
    nn::gradients({y}, {at::ones_like(y)}, {x});
    EXPECT_TRUE(close(table.gradient, at::tensor({0, 1, 0}).outer(at::full({5}, kUses)), 0));
  }
}

TEST(Vocabulary, ALargeSliceLeavesItsUnalignedRowsToOneOfTheirOwn) {
  const auto slice_rows = [](int64_t size) {
    nn::Model model(0);
    const nn::Vocabulary table(model, "table", size, 1280, 1 << 25);
    std::vector<int64_t> rows;
    for (const nn::Parameter& slice : model.parameters()) rows.push_back(slice.shape[0]);
    return rows;
  };
  EXPECT_EQ(slice_rows(51866), (std::vector<int64_t>{26112, 25600, 154}));
  EXPECT_EQ(slice_rows(51864), (std::vector<int64_t>{26112, 25752}));
  EXPECT_EQ(slice_rows(401), std::vector<int64_t>{401});
}

TEST_P(Ops, GeluAddsItsBiasAlsoFarOutInTheTails) {
  for (const at::ScalarType type : float_types()) {
    for (const auto& [width, scale] : {std::pair<int64_t, double>{19, 1}, {40, 9}}) {
      nn::Model model(0);
      const nn::Linear& linear =
          nn::Linear::add(model, model.add_unit("unit"), {8}, {{"up", width, true}});
      const nn::Parameter& bias = model.add_parameter("bias", constant_weight({width}, 0));
      compare(
          model, {random({301, 8}, type) * scale, random({7, 43, width}, type) * scale},
          [&](const Tensors& x) {
            return nn::linear_gelu(linear, x[0]) + nn::bias_gelu(x[1].clone(), bias).flatten(0, 1);
          },
          [](const Tensors& x) {
            return at::gelu(at::linear(x[0], x[2], x[3])) + at::gelu(x[1] + x[4]).flatten(0, 1);
          });
    }
  }
}

TEST_P(Ops, QkvIsSplitNormedAndRotatedAtAnyHeadSize) {
  for (const at::ScalarType type : float_types()) {
    for (const int64_t size : {6, 48, 128, 70}) {
      for (const bool normed : {false, true}) {
        nn::Model model(0);
        nn::QkvHeads heads{.heads = 3, .kv_heads = 1, .head_size = size, .norm_eps = 0.01};
        if (normed) {
          heads.q_norm = &model.add_parameter("q", constant_weight({size}, 0));
          heads.k_norm = &model.add_parameter("k", constant_weight({size}, 0));
        }
        const at::Tensor angles = random({37, size / 2});
        const at::Tensor cos = angles.to(at::kDouble).cos().unsqueeze(1);
        const at::Tensor sin = angles.to(at::kDouble).sin().unsqueeze(1);
        compare(
            model, {random({37, 5 * size}, type)},
            [&](const Tensors& x) {
              return at::cat(heads(x[0].clone(), angles.cos(), angles.sin()), 1);
            },
            [&](const Tensors& x) {
              Tensors qkv = x[0].unflatten(1, {5, size}).split_with_sizes({3, 1, 1}, 1);
              for (const int part : {0, 1}) {
                if (normed) qkv[part] = plain_rms_norm(qkv[part], x[1 + part]);
                const Tensors half = qkv[part].chunk(2, 2);
                qkv[part] =
                    at::cat({half[0] * cos - half[1] * sin, half[1] * cos + half[0] * sin}, 2);
              }
              return at::cat(qkv, 1);
            });
      }
    }
  }
}

TEST_P(Ops, TheFusedOpsTakeEmptySingleAndUnalignedInputAndPassOnWhatIsNotFinite) {
  constexpr int64_t kHeadSize = 16;
  constexpr int64_t kWidth = 3 * kHeadSize;
  for (const auto& [rows, offset] : {std::array<int64_t, 2>{0, 0}, {1, 0}, {3, 1}}) {
    nn::Model model(0);
    const auto add = [&](int64_t size) {
      return &model.add_parameter("", constant_weight({size}, 0));
    };
    const nn::Norm norm{nn::Norm::Kind::layer, add(kWidth), add(kWidth), 0.01};
    const nn::QkvHeads heads{1, 1, kHeadSize, add(kHeadSize), add(kHeadSize), 0.01};
    const nn::Parameter* bias = add(kWidth);
    const at::Tensor cos = at::ones({rows, kHeadSize / 2}, device());
    const auto input = [&, count = rows, skip = offset] {
      return random({count * kWidth + skip}).slice(0, skip).view({count, kWidth}).detach();
    };
    const auto fused = [&](const Tensors& x) {
      const at::Tensor qkv = at::cat(heads(x[0], cos, at::zeros_like(cos)), 1).flatten(1);
      return at::cat({norm(x[0]).value, qkv, nn::bias_gelu(x[1], *bias)});
    };
    const auto plain = [&](const Tensors& x) {
      const Tensors part = x[0].chunk(3, 1);
      const at::Tensor qkv =
          at::cat({plain_rms_norm(part[0], x[4]), plain_rms_norm(part[1], x[5]), part[2]}, 1);
      return at::cat(
          {at::layer_norm(x[0], {kWidth}, x[2], x[3], 0.01), qkv, at::gelu(x[1] + x[6])});
    };
    compare(model, {input(), input()}, fused, plain);
    if (rows == 0) continue;
    const c10::NoGradGuard no_graph;
    Tensors x{input(), input()};
    for (const nn::Parameter& parameter : model.parameters()) x.push_back(parameter.value);
    x[0][0][0] = x[1][0][0] = NAN;
    const at::Tensor expected = plain(x);
    EXPECT_TRUE(at::allclose(fused(x), expected, 1e-4, 1e-5, /*equal_nan=*/true)) << rows;
  }
}

TEST_P(Ops, SwiGluAlsoWhereTheGateSaturates) {
  for (const at::ScalarType type : float_types()) {
    for (const auto& [width, scale] : {std::pair<int64_t, double>{19, 2}, {40, 50}}) {
      nn::Model model(0);
      compare(
          model, {random({13, 2 * width}, type) * scale},
          [](const Tensors& x) { return nn::swiglu(x[0].clone()).value; },
          [](const Tensors& x) { return at::silu(x[0].chunk(2, 1)[0]) * x[0].chunk(2, 1)[1]; });
    }
  }
}

TEST_P(Ops, LayersTakeEmptySingleAndUnalignedInputAndPassOnWhatIsNotFinite) {
  for (const auto& [rows, width, offset] :
       {std::array<int64_t, 3>{0, 16, 0}, {1, 2, 0}, {1, 16, 1}, {3, 48, 3}, {3, 48, 0}}) {
    const at::Tensor angles = random({rows, width / 2});
    const at::Tensor targets = at::ones({rows}, angles.options().dtype(at::kLong));
    nn::Model model(0);
    const nn::Parameter& weight = model.add_parameter("weight", constant_weight({width}, 0));
    nn::Vocabulary(model, "table", 24 + offset, width, 1)
        .add_loss(model, [&](const nn::Batch&) -> const at::Tensor& { return targets; });
    const auto rotate = [&, skip = offset](const at::Tensor& head) {
      const at::Tensor qkv = head.repeat({1, 3});
      const at::Tensor unaligned =
          at::constant_pad_nd(qkv.flatten(), {skip, 0}).slice(0, skip).view(qkv.sizes());
      return nn::QkvHeads{1, 1, head.size(1)}(unaligned, angles.cos(), angles.sin())[0];
    };
    const auto fused = [&](const Tensors& x) {
      Tensors state{x[0]};
      for (const nn::Unit& unit : model.units()) state = unit.forward(state, NoBatch());
      return at::cat({nn::rms_norm(x[0], weight, 0.01).y.value.flatten(), rotate(x[0]).flatten(),
                      nn::swiglu(x[1]).value.flatten(), state[0].view(1)});
    };
    const auto plain = [&](const Tensors& x) {
      const Tensors half = x[0].chunk(2, 1);
      const at::Tensor turned = at::cat({half[0] * angles.cos() - half[1] * angles.sin(),
                                         half[1] * angles.cos() + half[0] * angles.sin()},
                                        1);
      return at::cat(
          {(x[0] * (x[0].square().mean(1, true) + 0.01).rsqrt() * x[2]).flatten(), turned.flatten(),
           (at::silu(x[1].chunk(2, 1)[0]) * x[1].chunk(2, 1)[1]).flatten(),
           at::cross_entropy_loss(at::linear(x[0], x[3]), targets, {}, at::Reduction::Sum)
               .view(1)});
    };
    const auto input = [&, count = rows, size = width, skip = offset] {
      return random({count * size + skip}).slice(0, skip).view({count, size}).detach();
    };
    compare(model, {input(), input()}, fused, plain);
    if (rows == 0) continue;
    for (const float bad : {NAN, INFINITY}) {
      const c10::NoGradGuard no_graph;
      const Tensors x{input(), input(), weight.value, model.parameters()[1].value};
      x[0][0][0] = x[1][0][0] = bad;
      EXPECT_TRUE(at::allclose(fused(x), plain(x), 1e-4, 1e-5, /*equal_nan=*/true))
          << rows << " " << bad;
    }
  }
}

TEST_P(Ops, TheSlicedLossIsCrossEntropyOverATiedTable) {
  const std::vector<int64_t> ids{0, 255, 256, 700, 768, 700, 3};
  std::vector<std::pair<int64_t, int64_t>> placed;
  placed.reserve(ids.size());
  for (const int64_t id : ids) placed.emplace_back(id, placed.size());
  const nn::Tokens tokens(placed, device());
  const at::Tensor targets =
      at::tensor({768, 0, 255, 256, 511, 17, 17, 600, 2}, at::kLong).to(device());
  for (const at::ScalarType type : float_types()) {
    nn::Model model(0);
    const nn::Vocabulary table(model, "table", 769, 13, 1);  // the last slice is one row
    table.add_embedding(model, [&](const nn::Batch&) -> const nn::Tokens& { return tokens; });
    table.add_loss(model, [&](const nn::Batch&) -> const at::Tensor& { return targets; });
    compare(
        model, {random({2, 13}, type) * 3},
        [&](const Tensors& x) {
          Tensors state{at::constant_pad_nd(x[0], {0, 0, 7, 0})};
          for (const nn::Unit& unit : model.units()) state = unit.forward(state, NoBatch());
          return state[0];
        },
        [&](const Tensors& x) {
          const at::Tensor whole = at::cat(Tensors(x.begin() + 1, x.end()));
          const at::Tensor hidden =
              at::cat({whole.index_select(0, at::tensor(ids).to(device())), x[0]});
          return at::cross_entropy_loss(at::linear(hidden, whole), targets, {}, at::Reduction::Sum);
        });
  }
}

TEST_P(Ops, DropoutDependsOnKeysAloneAndKeepsTheMean) {
  const at::Tensor keys = at::arange(301, at::dtype(at::kLong).device(device()));
  const at::Tensor mask = dropout_mask(203, keys, 9, 0.2);
  EXPECT_NEAR(mask.mean().item<double>(), 1, 0.01);
  EXPECT_NEAR((mask == 0).to(at::kFloat).mean().item<double>(), 0.2, 0.01);
  const at::Tensor other = dropout_mask(203, keys, 10, 0.2);
  EXPECT_NEAR((mask * other).mean().item<double>(), 1, 0.02);
  for (int64_t column = 0; column < 203; ++column) {  // the definition, which every device follows
    const bool kept = kernels::draw32(kernels::combine(77, 9), column) >> 8U >=
                      static_cast<unsigned>(0.2F * 0x1p24F);
    EXPECT_EQ(mask[77][column].item<float>(), kept ? 1.25F : 0);
  }
}

SHARDVOX_ON_EVERY_DEVICE(Ops);

}  // namespace
}  // namespace shardvox::tests
