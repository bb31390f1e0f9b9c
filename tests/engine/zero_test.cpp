// The engine on a model in plain ATen ops, against plain autograd on the whole batch.
#include "engine/nn/autograd.h"
#include "engine/zero/inference.h"
#include "tests/support/ranks.h"
#include "tests/support/small_model.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

using nn::Tensors;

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

class Stage : public testing::TestWithParam<int64_t> {};

TEST_P(Stage, FollowsPlainAutogradWithEitherReductionAndAnyBucketOrPrefetch) {
  using Reduce = zero::Config::Reduce;
  const at::Tensor expected = train_plainly();
  for (const Reduce reduce : {Reduce::all_to_all, Reduce::library}) {
    for (const auto& [bucket, prefetch] : {std::pair{1, 0}, {1100, 1}, {1100, 5}, {0, 1}}) {
      EXPECT_TRUE(close(train({.stage = GetParam(),
                               .bucket_elements = bucket,
                               .prefetch = prefetch,
                               .reduce = reduce})
                            .curve,
                        expected, 1e-5))
          << bucket;
    }
  }
}

TEST_P(Stage, FollowsItWithGroupsOfAnySize) {
  using Reduce = zero::Config::Reduce;
  const at::Tensor expected = train_plainly();
  for (int group = 1; group <= runtime().job.size(); ++group) {
    if (runtime().job.size() % group != 0) continue;
    for (const Reduce reduce : {Reduce::all_to_all, Reduce::library})
      EXPECT_TRUE(close(train({.stage = GetParam(), .shard_ranks = group, .reduce = reduce}).curve,
                        expected, 1e-5))
          << group;
  }
}

TEST_P(Stage, FollowsItWithEachWayOfSavingMemoryAloneAndTogether) {
  using zero::Offload;
  const at::Tensor expected = train_plainly();
  for (const Offload optimizer : {Offload::none, Offload::cpu, Offload::disk}) {
    for (const Offload parameters : {Offload::none, Offload::cpu, Offload::disk}) {
      for (int way = 0; way < 3 && (GetParam() == 3 || parameters == Offload::none); ++way) {
        const zero::Config config{.stage = GetParam(),
                                  .shard_ranks = way == 1 && runtime().job.size() == 4 ? 2 : 0,
                                  .bucket_elements = 1100,
                                  .recompute = way == 1,
                                  .unit_major = way == 2,
                                  .offload_optimizer = optimizer,
                                  .offload_parameters = parameters,
                                  .poison = true};
        EXPECT_TRUE(close(train(config).curve, expected, 1e-5))
            << static_cast<int>(optimizer) << static_cast<int>(parameters) << way;
      }
    }
  }
}

TEST(Residency, OfAnySizeFollowsPlainAutograd) {
  using zero::Offload;
  const at::Tensor expected = train_plainly();
  for (const Offload parameters : {Offload::none, Offload::disk}) {
    for (const int64_t bytes : {3000, 9000, 20'000, 1'000'000}) {
      const zero::Config config{.stage = 3,
                                .shard_ranks = runtime().job.size() == 4 ? 2 : 0,
                                .resident_parameters = {bytes},
                                .bucket_elements = 1100,
                                .offload_parameters = parameters,
                                .poison = true};
      EXPECT_TRUE(close(train(config).curve, expected, 1e-5)) << bytes;
    }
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
    const zero::Rounds rounds = deal(rows_of_step(1));
    engine.accumulate(rounds, [] { return 1; });
    engine.update({step, 1, 1, 0});
    engine.totals();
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
  const zero::Rounds rounds = deal(rows);
  engine.accumulate(rounds, [] { return 1; });
  engine.update({1, 1, 1, 1});
  EXPECT_TRUE(engine.totals().skipped);
  EXPECT_TRUE(engine.find_non_finite(rounds, 1).starts_with(
      fmt::format("in the forward pass of 0, on rank {}", 3 % runtime().job.size())));
  EXPECT_EQ(engine.evaluate(deal(rows_of_step(2))).loss, before);
}

INSTANTIATE_TEST_SUITE_P(Zero, Stage, testing::Values(0, 1, 2, 3));

TEST_P(Stage, RanksMayInferWithDifferentUnitsAndDifferentlyOften) {
  nn::Model model(1);
  build(model);
  zero::Engine engine(model, {.stage = GetParam(), .bucket_elements = 1, .poison = true}, {},
                      runtime());
  const Rows rows(rows_of_step(2));
  const int rank = runtime().job.rank();
  const nn::UnitRange units{0, model.units().size() - 1 - rank % 2};
  zero::Rounds rounds;
  rounds.push_back(std::make_unique<Rows>(rows));
  at::Tensor expected;
  for (const std::size_t end : {model.units().size() - 1, model.units().size() - 2}) {
    const at::Tensor output = engine.forward({0, end}, rounds)[0].chain[0];
    if (end == units.end) expected = output.cpu();
  }
  for (const bool gather_once : {false, true}) {
    zero::Inference inference(engine, gather_once);
    const int64_t sent_before = engine.bytes_sent();
    for (int pass = rank; pass < 2; ++pass)  // from the third on, a rank has none
      EXPECT_TRUE(close(inference.forward(units, rows, {}).chain[0], expected, 0));
    inference.finish();
    const bool needs_others = GetParam() == 3 && runtime().job.size() > 1 && !gather_once;
    EXPECT_EQ(engine.bytes_sent() > sent_before, needs_others);
  }
}

TEST(Zero, AGradientThatIsDroppedLeavesNothingInTheNextNorm) {
  const auto norm_after = [](int passes) {
    nn::Model model(1);
    build(model);
    zero::Engine engine(model, {}, {}, runtime());
    const zero::Rounds rounds = deal(rows_of_step(2));
    for (int pass = 0; pass < passes; ++pass) engine.accumulate(rounds, [] { return 1; });
    engine.update({1, 1, 1, 0});
    return engine.totals().gradient_norm;
  };
  EXPECT_EQ(norm_after(2), norm_after(1));
}

TEST(Zero, ASnapshotKeepsTheStateOfItsStepThroughLaterUpdates) {
  const auto values_of = [](const std::vector<zero::SavedPiece>& pieces) {
    std::vector<float> all;
    for (const zero::SavedPiece& piece : pieces) {
      for (const Weight& weight :
           {piece.weight, piece.mean.value_or(piece.weight), piece.variance.value_or(piece.weight)})
        std::ranges::copy(weight.load(), std::back_inserter(all));
    }
    return all;
  };
  nn::Model model(1);
  build(model);
  zero::Engine engine(model, {}, {.lr = 0.03}, runtime());
  const zero::Rounds rounds = deal(rows_of_step(2));
  const auto step = [&](int number) {
    engine.accumulate(rounds, [] { return 1; });
    engine.update({number, 1, 1, 0});
    engine.totals();
  };
  zero::State& state = engine.state();
  step(1);
  const std::vector<float> first = values_of(state.saved_pieces());
  ASSERT_TRUE(state.snapshot.allocate());
  state.snapshot.take();
  device::synchronize(state.snapshot.copied());
  step(2);
  EXPECT_EQ(values_of(state.snapshot_pieces()), first);
  EXPECT_NE(values_of(state.saved_pieces()), first);
}

}  // namespace
}  // namespace shardvox::tests
