#include "lora/adapter.h"

#include <c10/core/GradMode.h>

#include "engine/base/hash.h"
#include "engine/nn/norm.h"
#include "engine/nn/ops.h"
#include "tests/support/dropout_mask.h"
#include "tests/support/op_comparison.h"

namespace shardvox::tests {
namespace {

class Adapters : public OpComparison {};

TEST_P(Adapters, JoinedLinearLayersWithBiasResidualAndAdapters) {
  const at::Tensor keys = at::arange(23, at::dtype(at::kLong).device(device()));
  for (const at::ScalarType type : float_types()) {
    for (const double rate : {0.0, 0.25}) {
      nn::Model model(0);
      const nn::Linear& linear = nn::Linear::add(model, model.add_unit("unit"), {19},
                                                 {{"m.q", 7, true}, {"m.k", 5}, {"m.v", 9}});
      lora::inject(model, {{"m", {3, 4.5, rate, {"m.q", "m.v"}}}});
      compare(
          model, {random({23, 19}, type), random({23, 21}, type)},
          [&](const Tensors& x) { return linear(x[0], keys, x[1]); },
          [&](const Tensors& x) {  // x, the residual, three weights, a bias, two As and two Bs
            const auto adapter = [&](const char* name, const at::Tensor& a, const at::Tensor& b) {
              const at::Tensor mask = dropout_mask(19, keys, hash(name), rate);
              return 1.5 * at::linear(at::linear(x[0] * mask, a), b);
            };
            return x[1] + at::cat({at::linear(x[0], x[2], x[5]) + adapter("m.q", x[6], x[8]),
                                   at::linear(x[0], x[3]),
                                   at::linear(x[0], x[4]) + adapter("m.v", x[7], x[9])},
                                  1);
          });
    }
  }
}

TEST_P(Adapters, AdaptersOfOneShapeShareProductsAndKeepTheirOwnMasksAndScales) {
  constexpr int64_t kRows = 23;
  const at::Tensor keys = at::arange(kRows, at::dtype(at::kLong).device(device()));
  // More parts than one launch has masks for, with one of another width, rank and scale each.
  const std::vector<nn::Linear::Part> parts{{"m.0", 16, true}, {"m.1", 8, true}, {"m.2", 8, true},
                                            {"m.3", 8, true},  {"m.4", 8, true}, {"m.5", 8, true}};
  lora::Spec spec{.rank = 3, .alpha = 4.5, .ranks = {{"m.5", 2}}, .alphas = {{"m.3", 1}}};
  for (const nn::Linear::Part& part : parts) spec.modules.insert(part.name);
  const std::size_t count = parts.size();
  for (const at::ScalarType type : float_types()) {
    for (const auto& [rate, inputs] : {std::pair<double, int64_t>{0, 19}, {0.25, 19}, {0.25, 24}}) {
      nn::Model model(0);
      const nn::Linear& linear = nn::Linear::add(model, model.add_unit("unit"), {inputs}, parts);
      spec.dropout = rate;
      lora::inject(model, {{"m", spec}});
      compare(
          model, {random({kRows, inputs}, type)},
          [&](const Tensors& x) { return linear(x[0], keys); },
          [&](const Tensors& x) {  // x, and then all weights, biases, As and Bs
            Tensors outputs;
            for (std::size_t i = 0; i < count; ++i) {
              const std::string& name = parts[i].name;
              const at::Tensor mask = dropout_mask(x[0].size(1), keys, hash(name), spec.dropout);
              const at::Tensor low = at::linear(x[0] * mask, x[1 + 2 * count + i]);
              outputs.push_back(at::linear(x[0], x[1 + i], x[1 + count + i]) +
                                spec.scale_of(name) * at::linear(low, x[1 + 3 * count + i]));
            }
            return at::cat(outputs, 1);
          });
    }
  }
}

TEST_P(Adapters, TheNormAndSwiGluApplyTheDropoutOfTheLayersAfterThem) {
  constexpr int64_t kRows = 23;
  constexpr double kRate = 0.25;
  const at::Tensor keys = at::arange(kRows, at::dtype(at::kLong).device(device()));
  for (const at::ScalarType type : float_types()) {
    for (const auto& [width, in_engine] :
         {std::pair<int64_t, bool>{19, true}, {24, true}, {24, false}}) {
      nn::Model model(0);
      nn::Unit& unit = model.add_unit("unit");
      const nn::Norm norm{nn::Norm::Kind::rms,
                          &model.add_parameter("weight", constant_weight({width}, 0)), nullptr,
                          0.01};
      const nn::Linear& gate_up =
          nn::Linear::add(model, unit, {width}, {{"m.gate", width}, {"m.up", width}});
      const nn::Linear& down = nn::Linear::add(model, unit, {width}, {{"m.down", width}});
      lora::inject(model, {{"m", {3, 3, kRate, {"m.gate", "m.up", "m.down"}}}});
      // There, a layer leaves what needs its input to the backward pass of the op that made that.
      for (nn::Parameter& parameter : model.parameters()) parameter.in_engine = in_engine;
      compare(
          model, {random({kRows, width}, type)},
          [&](const Tensors& x) {
            nn::ResidualBlock block(x[0], norm, down, gate_up.input_dropout(keys));
            return block.finish(nn::swiglu(gate_up(block.normed(), keys), down.input_dropout(keys)),
                                keys);
          },
          [&](const Tensors& x) {  // x, the norm's, three weights, two As and Bs, an A and a B
            const auto layer = [&](const at::Tensor& input, const char* name, int w, int a, int b) {
              const at::Tensor mask = dropout_mask(input.size(1), keys, hash(name), kRate);
              return at::linear(input, x[w]) + at::linear(at::linear(input * mask, x[a]), x[b]);
            };
            const at::Tensor normed = x[0] * (x[0].square().mean(1, true) + 0.01).rsqrt() * x[1];
            const at::Tensor hidden =
                at::silu(layer(normed, "m.gate", 2, 5, 7)) * layer(normed, "m.up", 3, 6, 8);
            return x[0] + layer(hidden, "m.down", 4, 9, 10);
          });
    }
  }
}

TEST_P(Adapters, ATermFarBelowTheResidualsLastPlaceStillArrivesOnAverage) {
  constexpr int64_t kRows = 1001;
  constexpr int64_t kWidth = 72;
  constexpr double kBranch = 0.2;  // these two are shares of the residual
  constexpr double kTerm = 0.001;
  const at::ScalarType type = float_types().at(1);
  const double term = type == at::kHalf ? kTerm / 8 : kTerm;  // fp16 has three more bits
  const c10::NoGradGuard no_graph;
  nn::Model model(0);
  const nn::Norm norm{nn::Norm::Kind::rms,
                      &model.add_parameter("weight", constant_weight({kWidth}, 0)), nullptr, 0.01};
  const nn::Linear& last =
      nn::Linear::add(model, model.add_unit("unit"), {kWidth}, {{"m.last", kWidth, true}});
  lora::inject(model, {{"m", {1, 1, 0, {"m.last"}}}});
  bind(model, type);
  const auto value = [&](std::size_t index) { return model.parameters()[index].value; };
  const at::Tensor bias = value(2).zero_();
  const at::Tensor up = value(4).zero_();
  value(1).copy_(random({kWidth, kWidth}) * kBranch / std::sqrt(kWidth));
  const at::Tensor x = random({kRows, kWidth}, type);
  const at::Tensor inner = random({kRows, kWidth}, type);
  // With these, the adapter's term is B itself.
  inner.select(1, 0).fill_(1);
  value(3).zero_().select(1, 0).fill_(1);

  const auto in_block = [&] { return nn::ResidualBlock(x, norm, last).finish(inner, {}); };
  const auto in_linear = [&] { return last(inner, {}, x); };
  for (const auto& output : {std::function(in_block), std::function(in_linear)}) {
    const at::Tensor without = output().to(at::kFloat);
    for (const at::Tensor& small : {bias, up}) {
      small.copy_(random(small.sizes()) * term);
      const at::Tensor sent = small.flatten().to(at::kFloat);
      const at::Tensor arrived = (output().to(at::kFloat) - without).mean(0);
      EXPECT_NEAR(((arrived * sent).sum() / sent.square().sum()).item<double>(), 1, 0.1);
      small.zero_();
    }
  }
}

SHARDVOX_ON_EVERY_DEVICE(Adapters);

}  // namespace
}  // namespace shardvox::tests
