// The engine on a model in plain ATen ops, against plain autograd on the whole batch.
#include <random>

#include "engine/nn/autograd.h"
#include "engine/zero/engine.h"
#include "tests/support/ranks.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

using nn::Tensors;

struct Rows : nn::Batch {
  explicit Rows(at::Tensor rows) : x(std::move(rows)) {}
  std::string describe() const override { return "some rows"; }
  at::Tensor x;
};

constexpr int64_t kWidth = 23;

/// A frozen layer, then trainable ones with a tied weight at both ends, a frozen one between, and
/// a parameter that never gets a gradient.
void build(nn::Model& model) {
  nn::Parameter* tied = nullptr;
  for (int i = 0; i < 6; ++i) {
    nn::Unit& unit = model.add_unit(std::to_string(i));
    const auto add = [&](const char* leaf, Shape shape) {
      return &model.add_parameter(unit, unit.name + leaf,
                                  model.random(unit.name + leaf, std::move(shape), 0.4));
    };
    nn::Parameter* weight = i == 5 ? unit.uses.emplace_back(nn::Unit::Use{tied}).parameter
                                   : add(".weight", {kWidth, kWidth});
    nn::Parameter* bias = add(".bias", {kWidth});
    if (i == 1) tied = weight;
    weight->trainable = i != 0 && i != 3;
    bias->trainable = i != 0;
    unit.forward = [=](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor input =
          i == 0 ? dynamic_cast<const Rows&>(batch).x.to(weight->value.scalar_type()) : x[0];
      return Tensors{at::tanh(at::linear(input, weight->value, bias->value))};
    };
  }
  nn::Unit& unit = model.add_unit("loss");
  model.add_parameter(unit, "unused", constant_weight({5}, 1));
  unit.forward = [](const Tensors& x, const nn::Batch&) {
    return Tensors{x[0].to(at::kFloat).square().sum()};
  };
}

at::Tensor rows_of_step(int step) {
  const int64_t count = step == 1 ? 1 : 7;  // one step has fewer rows than ranks
  return at::arange(count * kWidth, runtime().device->options(at::kFloat))
      .add(step)
      .sin()
      .view({count, kWidth});
}

/// Two rows to a micro-batch, dealt to the ranks in turn.
zero::Rounds deal(const at::Tensor& rows) {
  const comm::Job& job = runtime().job;
  const Tensors batches = rows.split(2);
  zero::Rounds rounds;
  for (std::size_t first = 0; first < batches.size(); first += job.size()) {
    const std::size_t own = first + job.rank();
    rounds.push_back(own < batches.size() ? std::make_unique<Rows>(batches[own]) : nullptr);
  }
  return rounds;
}

constexpr int kSteps = 4;

/// Each step's loss and gradient norm.
at::Tensor train(const zero::Config& config) {
  nn::Model model(1);
  build(model);
  zero::Engine engine(model, config, {.lr = 0.03, .weight_decay = 0.1, .groups = {{"2", 0.1, 0}}},
                      runtime());
  std::vector<double> curve;
  for (int step = 1; step <= kSteps; ++step) {
    engine.accumulate(deal(rows_of_step(step)), 8);
    const zero::Totals totals = engine.update({step, 1, 1.0 / 8, 2});
    curve.insert(curve.end(), {totals.loss, totals.gradient_norm});
  }
  return at::tensor(curve);
}

at::Tensor train_plainly() {
  nn::Model model(1);
  build(model);
  Tensors leaves;
  Tensors moments;
  std::vector<bool> grouped;
  for (nn::Parameter& parameter : model.parameters()) {
    const at::Tensor values = at::empty(parameter.shape);
    parameter.source.read(0,
                          {values.data_ptr<float>(), static_cast<std::size_t>(parameter.count())});
    parameter.value = values.to(runtime().device->torch());
    if (!parameter.trainable || parameter.name == "unused") continue;
    leaves.push_back(parameter.value.requires_grad_());
    moments.push_back(at::stack({parameter.value, parameter.value}).detach().zero_());
    grouped.push_back(parameter.name.starts_with("2."));
  }
  std::vector<double> curve;
  for (int step = 1; step <= kSteps; ++step) {
    Tensors x;
    for (const nn::Unit& unit : model.units()) x = unit.forward(x, Rows(rows_of_step(step)));
    const Tensors gradients = nn::gradients(x, {at::ones_like(x[0])}, leaves);
    const auto norm = at::flatten_dense_tensors(gradients).norm().item<double>();
    curve.insert(curve.end(), {x[0].item<double>(), norm});
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const at::Tensor gradient = gradients[i] * std::min(1.0, 2 / norm);
      const at::Tensor mean = moments[i][0].lerp_(gradient, 0.1) / (1 - std::pow(0.9, step));
      const at::Tensor variance =
          moments[i][1].lerp_(gradient.square(), 0.001) / (1 - std::pow(0.999, step));
      leaves[i]
          .detach()
          .mul_(grouped[i] ? 1 : 1 - 0.03 * 0.1)
          .sub_(mean / (variance.sqrt() + 1e-8), grouped[i] ? 0.1 : 0.03);
    }
  }
  return at::tensor(curve);
}

/// Holds up the communication stream at random before each collective.
class Delayed final : public comm::Communicator {
 public:
  explicit Delayed(std::unique_ptr<Communicator> wrapped)
      : inner(std::move(wrapped)), random_(inner->rank()) {}

  int rank() const override { return inner->rank(); }
  int size() const override { return inner->size(); }
  device::Stream& stream() override { return inner->stream(); }
  void synchronize(const device::Event& event) override { inner->synchronize(event); }
  void all_gather(const void* own, void* all, int64_t bytes) override {
    late().all_gather(own, all, bytes);
  }
  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    late().all_to_all(send, receive, bytes);
  }
  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    late().reduce_scatter(all, sum, count);
  }
  void all_reduce(double* values, int count) override { late().all_reduce(values, count); }

  std::unique_ptr<Communicator> inner;

 private:
  Communicator& late() {
    stream().enqueue([delay = random_() % 3000](kernels::Stream) {
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
    });
    return *inner;
  }

  std::mt19937 random_;
};

class Stage : public testing::TestWithParam<int64_t> {};

TEST_P(Stage, FollowsPlainAutogradWithEitherReductionAndAnyBucketOrPrefetch) {
  using Reduce = zero::Config::Reduce;
  const at::Tensor expected = train_plainly();
  for (const Reduce reduce : {Reduce::all_to_all, Reduce::library}) {
    for (const auto& [bucket, prefetch] : {std::pair{1, 0}, {1100, 1}, {1100, 5}, {0, 1}}) {
      EXPECT_TRUE(close(train({.stage = GetParam(),
                               .bucket_elements = bucket,
                               .prefetch = prefetch,
                               .reduce = reduce}),
                        expected, 1e-5))
          << bucket;
    }
  }
}

TEST_P(Stage, IsBitIdenticalUnderDelaysWithPoisonedBuffers) {
  for (const zero::Precision precision : {zero::Precision::fp32, zero::Precision::bf16}) {
    zero::Config config{.stage = GetParam(), .bucket_elements = 1, .precision = precision};
    const at::Tensor expected = train(config);
    config.poison = true;
    auto& communicator = runtime().communicator;
    communicator = std::make_unique<Delayed>(std::move(communicator));
    EXPECT_TRUE(at::equal(train(config), expected));
    communicator = std::move(dynamic_cast<Delayed&>(*communicator).inner);
  }
}

TEST_P(Stage, InBf16AnUpdateOfAMillionthSurvivesAThousandSteps) {
  nn::Model model(0);
  nn::Unit& unit = model.add_unit("sum");
  const nn::Parameter& weight = model.add_parameter(unit, "weight", constant_weight({1}, 1));
  unit.forward = [&](const Tensors&, const nn::Batch&) {
    return Tensors{weight.value.to(at::kFloat).sum()};
  };
  zero::Engine engine(model, {.stage = GetParam(), .precision = zero::Precision::bf16},
                      {.lr = 1e-6}, runtime());
  for (int step = 1; step <= 1000; ++step) {
    engine.accumulate(deal(rows_of_step(1)), 1);
    engine.update({step, 1, 1, 0});
  }
  if (!runtime().job.leads()) return;
  float master = 0;
  engine.state().saved_pieces().at(0).weight.read(0, {&master, 1});
  EXPECT_NEAR(master, 1 - 1e-3, 2e-5);
}

TEST_P(Stage, OneRanksNonFiniteBatchIsSkippedByAllAndTracedToItsUnit) {
  nn::Model model(1);
  build(model);
  zero::Engine engine(model, {.stage = GetParam()}, {.lr = 0.1}, runtime());
  const double before = engine.evaluate(deal(rows_of_step(2))).loss;
  const at::Tensor rows = rows_of_step(2);
  rows[6][0] = NAN;
  engine.accumulate(deal(rows), 1);
  EXPECT_TRUE(engine.update({1, 1, 1, 1}).skipped);
  EXPECT_TRUE(engine.find_non_finite(deal(rows), 1)
                  .starts_with(fmt::format("in the forward pass of 0, on rank {}",
                                           3 % runtime().job.size())));
  EXPECT_EQ(engine.evaluate(deal(rows_of_step(2))).loss, before);
}

INSTANTIATE_TEST_SUITE_P(Zero, Stage, testing::Values(0, 1, 2, 3));

}  // namespace
}  // namespace shardvox::tests
