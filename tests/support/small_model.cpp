#include "tests/support/small_model.h"

#include <ranges>

#include "tests/support/ranks.h"

namespace shardvox::tests {

using nn::Tensors;

constexpr int64_t kWidth = 23;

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

Trained train(zero::Config config) {
  nn::Model model(1);
  build(model);
  config.offload_dir = fs::temp_directory_path();
  zero::Engine engine(model, config, {.lr = 0.03, .weight_decay = 0.1, .groups = {{"2", 0.1, 0}}},
                      runtime());
  std::vector<double> curve;
  Tensors saved;
  const auto read = [&] {
    const zero::Totals totals = engine.totals();
    curve.insert(curve.end(), {totals.loss, totals.gradient_norm});
    saved.push_back(at::tensor(totals.votes).to(at::kFloat));
  };
  std::vector<zero::Rounds> steps;
  steps.reserve(kSteps);
  for (int step = 1; step <= kSteps; ++step) {
    engine.accumulate(steps.emplace_back(deal(rows_of_step(step))), [&] {
      if (step > 1) read();
      return 8;
    });
    engine.update({step, 1, 1.0 / 8, 2}, {1});
  }
  read();

  for (const zero::SavedPiece& piece : engine.state().saved_pieces() | std::views::reverse) {
    const Weight& weight = piece.mean.value_or(piece.weight);
    const at::Tensor& values = saved.emplace_back(at::empty(weight.shape));
    weight.read(0, {values.data_ptr<float>(), static_cast<std::size_t>(values.numel())});
  }
  return {at::tensor(curve), at::cat(saved)};
}

}  // namespace shardvox::tests
