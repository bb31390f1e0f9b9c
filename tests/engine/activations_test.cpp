// Named activations and ranges of units, against plain autograd on the whole batch.
#include <gmock/gmock.h>
#include "engine/nn/attention.h"
#include "engine/nn/autograd.h"
#include "engine/zero/engine.h"
#include "tests/support/ranks.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

using nn::Tensors;
using Values = std::map<std::string, at::Tensor>;

constexpr int64_t kHeads = 3;
constexpr int64_t kHeadSize = 8;
constexpr int64_t kWidth = kHeads * kHeadSize;
constexpr int64_t kExamples = 5;
constexpr int64_t kExamplesPerBatch = 2;
constexpr double kTolerance = 1e-5;

at::Tensor waves(int64_t rows, int64_t phase) {
  const at::Tensor steps = at::arange(rows * kWidth, runtime().device->options(at::kFloat));
  return steps.square().add(phase).sin().view({rows, kWidth});
}

// An example's two sequences differ in length, and either may be the longer.
at::Tensor source_of(int64_t example) {
  return waves(1 + 2 * example, example);
}
at::Tensor target_of(int64_t example) {
  return waves(kExamples - example, -example);
}

struct Pairs final : nn::Batch {
  Pairs(int64_t first, int64_t end) {
    Tensors sources;
    Tensors targets;
    std::vector<int64_t> source_rows;
    std::vector<int64_t> target_rows;
    for (int64_t example = first; example < end; ++example) {
      sources.push_back(source_of(example));
      targets.push_back(target_of(example));
      source_rows.push_back(sources.back().size(0));
      target_rows.push_back(targets.back().size(0));
    }
    source = at::cat(sources);
    target = at::cat(targets);
    source_packing = {source_rows, source.device()};
    target_packing = {target_rows, source.device()};
  }
  std::string describe() const override { return "some pairs"; }

  at::Tensor source;
  at::Tensor target;
  nn::Packing source_packing;
  nn::Packing target_packing;
};

zero::Rounds deal_pairs() {
  const comm::Job& job = runtime().job;
  zero::Rounds rounds;
  for (int64_t start = 0; start < kExamples; start += kExamplesPerBatch * job.size()) {
    const int64_t first = start + kExamplesPerBatch * job.rank();
    const int64_t end = std::min(first + kExamplesPerBatch, kExamples);
    rounds.push_back(first < end ? std::make_unique<Pairs>(first, end) : nullptr);
  }
  return rounds;
}

at::Tensor layer(const at::Tensor& x, const at::Tensor& weight) {
  return at::tanh(at::linear(x, weight));
}

/// A unit with one matrix, which has the unit's name.
nn::Unit& add_unit(nn::Model& model, const std::string& name,
                   std::function<Tensors(const Tensors&, const at::Tensor&, const Pairs&)> body) {
  nn::Unit& unit = model.add_unit(name);
  const nn::Parameter& weight =
      model.add_parameter(unit, name, model.random(name, {kWidth, kWidth}, 0.3));
  unit.forward = [&weight, body = std::move(body)](const Tensors& x, const nn::Batch& batch) {
    return body(x, weight.value, dynamic_cast<const Pairs&>(batch));
  };
  return unit;
}

void add_loss(nn::Model& model) {
  model.add_unit("loss").forward = [](const Tensors& x, const nn::Batch&) {
    return Tensors{x[0].square().sum()};
  };
}

/// A model as units, and again as one function of an example.
struct Network {
  const char* name;
  void (*build)(nn::Model&);
  at::Tensor (*loss)(const Values&, int64_t example);
};

void build_skip(nn::Model& model) {
  add_unit(model, "a", [](const Tensors&, const at::Tensor& w, const Pairs& batch) {
    const at::Tensor y = layer(batch.source, w);
    return Tensors{y, y};
  }).writes = {"skip"};
  add_unit(model, "b", [](const Tensors& x, const at::Tensor& w, const Pairs&) {
    return Tensors{layer(x[0], w)};
  });
  nn::Unit& rewriter =
      add_unit(model, "c", [](const Tensors& x, const at::Tensor& w, const Pairs&) {
        return Tensors{layer(x[0], w) + x[1], x[1] * x[0]};
      });
  rewriter.reads = {"skip"};
  rewriter.writes = {"skip"};
  add_unit(model, "d", [](const Tensors& x, const at::Tensor& w, const Pairs&) {
    return Tensors{layer(x[0], w) + x[1]};
  }).reads = {"skip"};
  add_loss(model);
}

at::Tensor skip_loss(const Values& w, int64_t example) {
  const at::Tensor a = layer(source_of(example), w.at("a"));
  const at::Tensor b = layer(a, w.at("b"));
  const at::Tensor c = layer(b, w.at("c")) + a;
  return (layer(c, w.at("d")) + a * b).square().sum();
}

void build_cross_attention(nn::Model& model) {
  add_unit(model, "a", [](const Tensors&, const at::Tensor& w, const Pairs& batch) {
    return Tensors{layer(batch.source, w)};
  }).writes = {"states"};
  add_unit(model, "b", [](const Tensors&, const at::Tensor& w, const Pairs& batch) {
    return Tensors{layer(batch.target, w)};
  });
  for (const char* name : {"c", "d"}) {
    add_unit(model, name, [](const Tensors& x, const at::Tensor& w, const Pairs& batch) {
      const at::Tensor q = x[0].unflatten(1, {kHeads, kHeadSize});
      const at::Tensor k = at::linear(x[1], w).unflatten(1, {kHeads, kHeadSize});
      const at::Tensor v = x[1].unflatten(1, {kHeads, kHeadSize});
      return Tensors{x[0] + nn::attention(q, k, v, batch.target_packing, batch.source_packing,
                                          /*causal=*/false)};
    }).reads = {"states"};
  }
  add_loss(model);
}

at::Tensor cross_attention_loss(const Values& w, int64_t example) {
  const auto by_head = [](const at::Tensor& x) {
    return x.unflatten(1, {kHeads, kHeadSize}).transpose(0, 1);
  };
  const at::Tensor states = layer(source_of(example), w.at("a"));
  at::Tensor x = layer(target_of(example), w.at("b"));
  for (const char* name : {"c", "d"}) {
    const at::Tensor scores = by_head(x).matmul(by_head(at::linear(states, w.at(name))).mT());
    const at::Tensor probabilities = (scores / std::sqrt(kHeadSize)).softmax(2);
    x = x + probabilities.matmul(by_head(states)).transpose(0, 1).flatten(1);
  }
  return x.square().sum();
}

struct Result {
  double loss = 0;
  Values gradients;
};

Result plain_autograd(const Network& network) {
  nn::Model model(1);
  network.build(model);
  Values weights;
  for (const nn::Parameter& parameter : model.parameters()) {
    const at::Tensor values = at::tensor(parameter.source.load()).view(parameter.shape);
    weights[parameter.name] = values.to(runtime().device->torch()).requires_grad_();
  }
  at::Tensor loss = network.loss(weights, 0);
  for (int64_t example = 1; example < kExamples; ++example)
    loss = loss + network.loss(weights, example);

  Tensors leaves;
  for (const auto& [name, weight] : weights) leaves.push_back(weight);
  const Tensors gradients = nn::gradients({loss}, {at::ones_like(loss)}, leaves);
  Result result{loss.item<double>()};
  for (const auto& [name, weight] : weights)
    result.gradients.emplace(name, gradients[result.gradients.size()]);
  return result;
}

/// Updates, and reads this rank's part of the gradient back from Adam's first moment.
void expect_step_gives(zero::Engine& engine, const Result& expected) {
  constexpr double kShareInFirstMoment = 0.1;
  engine.update({.number = 1, .rate_factor = 1, .unscale = 1});
  EXPECT_NEAR(engine.totals().loss, expected.loss, kTolerance * expected.loss);
  for (const zero::SavedPiece& piece : engine.state().saved_pieces()) {
    const at::Tensor gradient = at::tensor(piece.mean.value().load()) / kShareInFirstMoment;
    const at::Tensor wanted =
        expected.gradients.at(piece.name).flatten().narrow(0, piece.first, gradient.numel());
    EXPECT_TRUE(close(gradient, wanted, kTolerance)) << piece.name;
  }
}

class Named : public testing::TestWithParam<std::tuple<Network, int64_t>> {
 protected:
  Named() : model(1) { network().build(model); }

  static const Network& network() { return std::get<0>(GetParam()); }
  static zero::Config config() {
    return {.stage = std::get<1>(GetParam()), .bucket_elements = kWidth * kWidth, .poison = true};
  }

  nn::Model model;
};

TEST_P(Named, ActivationsGivePlainAutogradsGradientsAlsoWhenRecomputed) {
  const Result expected = plain_autograd(network());
  for (const auto& [recompute, unit_major] :
       {std::pair{false, false}, {true, false}, {true, true}}) {
    zero::Config settings = config();
    settings.recompute = recompute;
    settings.unit_major = unit_major;
    zero::Engine engine(model, settings, {}, runtime());
    const zero::Rounds rounds = deal_pairs();
    engine.accumulate(rounds, [] { return 1; });
    expect_step_gives(engine, expected);
  }
}

TEST_P(Named, ARangeGoesOnFromWhatAForwardPassOfTheOneBeforeLeft) {
  const std::size_t units = model.units().size();
  for (std::size_t cut = 1; cut + 1 < units; ++cut) {
    Result expected = plain_autograd(network());
    for (std::size_t unit = 0; unit < cut; ++unit)
      expected.gradients.at(model.units()[unit].name).zero_();

    zero::Config settings = config();
    if (settings.shards_parameters()) settings.offload_parameters = zero::Offload::cpu;
    zero::Engine engine(model, settings, {}, runtime());
    const zero::Rounds rounds = deal_pairs();
    engine.accumulate({cut, units}, rounds, engine.forward({0, cut}, rounds), [] { return 1; });
    expect_step_gives(engine, expected);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Zero, Named,
    testing::Combine(testing::Values(Network{"Skip", build_skip, skip_loss},
                                     Network{"CrossAttention", build_cross_attention,
                                             cross_attention_loss}),
                     testing::Values<int64_t>(0, 1, 2, 3)),
    [](const auto& each) {
      return fmt::format("{}AtStage{}", std::get<0>(each.param).name, std::get<1>(each.param));
    });

TEST(Activations, OneThatNoUnitWroteIsNamedWithItsReader) {
  nn::Model model(1);
  build_skip(model);
  const nn::UnitRange from_the_reader{2, 3};
  EXPECT_THAT([&] { model.forward(from_the_reader, {}, Pairs(0, 1)); },
              testing::ThrowsMessage<c10::Error>(
                  testing::HasSubstr("the unit c reads the activation \"skip\"")));
}

}  // namespace
}  // namespace shardvox::tests
