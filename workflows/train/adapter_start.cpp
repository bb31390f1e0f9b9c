#include "workflows/train/adapter_start.h"

#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "lora/initialise.h"

namespace shardvox::asr {
namespace {

at::Tensor sum_over_ranks(const at::Tensor& own, comm::Runtime& runtime) {
  runtime.job.barrier();  // a rank's share of the work may outlast a collective's time limit
  const at::Tensor sum =
      own.to(runtime.device->torch(), at::kDouble, /*non_blocking=*/false, /*copy=*/true)
          .contiguous();
  comm::Communicator& world = *runtime.communicator;
  world.stream().follow(runtime.device->compute());
  world.all_reduce(sum.data_ptr<double>(), static_cast<int>(sum.numel()));
  world.synchronize(world.stream().record());
  return sum.to(at::kCPU, at::kFloat);
}

}  // namespace

void start_adapters(SpeechLlm& llm, const RunConfig& config, const zero::Config& zero,
                    comm::Runtime& runtime,
                    const std::function<std::vector<train::Step>()>& batches) {
  comm::Job& job = runtime.job;
  const lora::Ranks ranks{job.rank(), job.size(),
                          [&](const at::Tensor& own) { return sum_over_ranks(own, runtime); }};
  if (lora::awaits(llm.model(), llm.adapters(), "pissa")) {
    log::info("finding the adapters' start from the weights");
    lora::start_from_weights(llm.model(), llm.adapters(), ranks);
  }
  if (!lora::awaits(llm.model(), llm.adapters(), "lora_ga")) return;
  const std::vector<train::Step> steps = batches();
  log::info("finding the adapters' start from the gradient of {}",
            count_of(steps.size(), "batch", "batches"));
  zero::Engine engine(llm.model(), zero, config.train.optim, runtime);
  job.run([&] {
    lora::start_from_gradients(llm.model(), llm.adapters(), config.lora.init_gamma, ranks, [&] {
      for (const train::Step& step : steps) {
        engine.accumulate(step.rounds, [&] { return 1 / step.divisor(); });
        engine.update({.number = 1, .rate_factor = 0, .unscale = 1});
        engine.totals();
      }
    });
    return 0;
  });
}

}  // namespace shardvox::asr
