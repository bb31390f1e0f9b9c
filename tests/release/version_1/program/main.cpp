// A program against the headers of version 1, which wrote run/ with that version's libraries. It
// stands for users' programs, so it must never be edited to make it build.
#include "engine/comm/runtime.h"
#include "engine/nn/attention.h"
#include "engine/nn/ops.h"
#include "engine/train/trainer.h"
#include "lora/adapter.h"

using namespace shardvox;

namespace {

constexpr int64_t kRows = 5;
constexpr int64_t kHeadSize = 8;

struct Rows final : nn::Batch {
  at::Tensor x;
  std::string describe() const override { return "some rows"; }
};

const at::Tensor& rows_of(const nn::Batch& batch) {
  return dynamic_cast<const Rows&>(batch).x;
}

class Copying final : public train::Task {
 public:
  explicit Copying(const comm::Job& job) : job_(job) {
    add_attention();
    add_loss();
    for (nn::Parameter& parameter : model_.parameters())
      parameter.trainable = !nn::matches("body", parameter.name);
    lora::inject(model_, {{"body", {2, 4, 0, {"body.qkv"}}}});
  }

  nn::Model& model() override { return model_; }
  std::map<std::string, std::string> identity() const override { return {{"the rows", "five"}}; }
  int64_t steps_left(train::Position at, int64_t epochs) const override {
    return epochs - at.epoch;
  }
  void seek(train::Position at, int64_t /*steps*/) override { step_ = at.epoch; }

  train::Step next() override {
    step_ += 1;
    return {rounds_of(step_), kRows, 1.5, {step_, 0}};
  }

  std::vector<checkpoint::Score> validation_sets() const override {
    return {{"held", kRows, {{"loss", 0}, {"accuracy", 0}}}};
  }
  std::vector<checkpoint::Score> validate(zero::Engine& engine) override {
    const double loss = engine.evaluate(rounds_of(0)).loss;
    return {{"held", kRows, {{"loss", loss}, {"accuracy", 1 / loss}}, "rows"}};
  }

 private:
  void add_attention() {
    nn::Unit& unit = model_.add_unit("body");
    const auto& norm = model_.add_parameter(unit, "norm.weight", constant_weight({kHeadSize}, 1));
    const auto& qkv =
        nn::Linear::add(model_, unit, {kHeadSize}, {{"body.qkv", 3 * kHeadSize, true}});
    unit.forward = [&](const nn::Tensors& /*none*/, const nn::Batch& batch) {
      const nn::Normed normed = nn::rms_norm(rows_of(batch), norm, 1e-5);
      const nn::Tensors parts = qkv(normed.y.value).unsqueeze(1).chunk(3, 2);
      const nn::Packing packing({kRows}, at::kCPU);
      return nn::Tensors{nn::attention(parts[0], parts[1], parts[2], packing, true),
                         normed.residual};
    };
  }

  void add_loss() {
    nn::Unit& unit = model_.add_unit("head");
    const auto& head = nn::Linear::add(model_, unit, {kHeadSize}, {{"head", kHeadSize, true}});
    unit.forward = [&](const nn::Tensors& x, const nn::Batch& /*batch*/) {
      return nn::Tensors{(head(x[0]) - x[1]).square().sum()};
    };
  }

  zero::Rounds rounds_of(int64_t step) const {
    zero::Rounds rounds(1);
    if (!job_.leads()) return rounds;
    auto own = std::make_unique<Rows>();
    own->x = at::tensor(random_weight({kRows, kHeadSize}, 1, step, "x").load()).view({kRows, -1});
    rounds[0] = std::move(own);
    return rounds;
  }

  const comm::Job& job_;
  nn::Model model_{/*seed=*/0};
  int64_t step_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  comm::Job job;
  return job.run([&] {
    train::Config config;
    config.zero.stage = 3;
    config.optim.lr = 0.01;
    config.checkpoint.best_by = "accuracy";
    Settings settings;
    config.describe(settings);
    for (int i = 1; i < argc; ++i) settings.read_override(argv[i]);
    comm::Runtime runtime(job, {.device = device::Kind::cpu});
    Copying task(job);
    return train::train(config, settings, task, runtime);
  });
}
