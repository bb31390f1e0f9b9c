#include "lora/adapter.h"
#include "engine/base/hash.h"
#include "engine/nn/ops.h"
#include "tests/support/op_comparison.h"

namespace shardvox::tests {
namespace {

class Adapters : public OpComparison {};

TEST_P(Adapters, JoinedLinearLayersWithBiasResidualAndAdapters) {
  const at::Tensor keys = at::arange(23, at::dtype(at::kLong).device(device()));
  for (const at::ScalarType type : kFloatTypes) {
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
              const at::Tensor mask =
                  nn::dropout(at::ones({23, 19}, device()), keys, hash(name), rate);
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
  for (const at::ScalarType type : kFloatTypes) {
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
              const at::Tensor mask =
                  nn::dropout(at::ones(x[0].sizes(), device()), keys, hash(name), spec.dropout);
              const at::Tensor low = at::linear(x[0] * mask, x[1 + 2 * count + i]);
              outputs.push_back(at::linear(x[0], x[1 + i], x[1 + count + i]) +
                                spec.scale_of(name) * at::linear(low, x[1 + 3 * count + i]));
            }
            return at::cat(outputs, 1);
          });
    }
  }
}

SHARDVOX_ON_EVERY_DEVICE(Adapters);

}  // namespace
}  // namespace shardvox::tests
