// Fits a small network to a function with the engine alone. The same command resumes it:
//   mpirun -n 3 ./regression output_dir=run train.max_steps=300
#include "engine/comm/runtime.h"
#include "engine/nn/linear.h"
#include "engine/train/trainer.h"

using namespace shardvox;

namespace {

constexpr int64_t kPoints = 64;  // in a step, over all ranks

struct Points final : nn::Batch {
  at::Tensor x;
  at::Tensor y;
  std::string describe() const override { return "some points"; }
};

const Points& points(const nn::Batch& batch) {
  return dynamic_cast<const Points&>(batch);
}

class Regression final : public train::Task {
 public:
  // A model is a list of units. The engine gathers, runs and releases them one at a time.
  explicit Regression(comm::Runtime& runtime) : runtime_(runtime) {
    for (const int64_t index : {0, 1}) {
      nn::Unit& unit = model_.add_unit(fmt::format("hidden.{}", index));
      const auto& layer =
          nn::Linear::add(model_, unit, {index == 0 ? 2 : 64}, {{unit.name, 64, true}});
      unit.forward = [&layer](const nn::Tensors& x, const nn::Batch& batch) {
        const at::Tensor input = x.empty() ? points(batch).x : x[0];
        return nn::Tensors{at::tanh(layer(input.to(layer.weights()[0]->value.dtype())))};
      };
    }
    nn::Unit& unit = model_.add_unit("head");
    const auto& head = nn::Linear::add(model_, unit, {64}, {{unit.name, 1, true}});
    unit.forward = [&head](const nn::Tensors& x, const nn::Batch& batch) {
      return nn::Tensors{(head(x[0]).to(at::kFloat) - points(batch).y).square().sum()};
    };
  }

  nn::Model& model() override { return model_; }
  train::Terms terms() const override { return {.work = "points", .speed_unit = "points/s"}; }
  int64_t steps_left(train::Position at, int64_t epochs) const override {
    return epochs - at.epoch;
  }
  void seek(train::Position at, int64_t /*steps*/) override { step_ = at.epoch; }

  // Every rank makes the whole batch from the step's number, and keeps its share.
  train::Step next() override {
    const at::Tensor all = at::tensor(random_weight({kPoints, 2}, 2, step_, "x").load());
    step_ += 1;
    const comm::Job& job = runtime_.job;
    auto own = std::make_unique<Points>();
    own->x = all.view({-1, 2}).tensor_split(job.size())[job.rank()].to(runtime_.device->torch());
    own->y = own->x.sin().prod(1, /*keepdim=*/true);
    train::Step step{.labels = kPoints, .next = {step_, 0}, .work = kPoints};
    step.rounds.push_back(std::move(own));
    return step;
  }

 private:
  comm::Runtime& runtime_;
  nn::Model model_{/*seed=*/0};
  int64_t step_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  comm::Job job;
  return job.run([&] {
    train::Config config{.output_dir = fs::absolute("run"), .max_steps = 300};
    config.zero.stage = 3;
    config.optim.lr = 0.01;
    config.checkpoint.every_steps = 100;
    comm::RuntimeConfig devices;
    Settings settings;
    config.describe(settings);
    devices.describe(settings);
    for (int i = 1; i < argc; ++i) settings.read_override(argv[i]);
    comm::Runtime runtime(job, devices);
    Regression task(runtime);
    return train::train(config, settings, task, runtime);
  });
}
