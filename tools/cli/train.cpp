#include "engine/base/log.h"
#include "engine/train/trainer.h"
#include "models/llm_asr/task/estimate.h"
#include "models/llm_asr/task/open_model.h"
#include "models/llm_asr/task/speech_task.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

void show_estimate(const asr::Estimate& estimate, comm::Runtime& runtime) {
  const auto size = [](int64_t bytes) { return log::bytes(static_cast<double>(bytes)); };
  const int sharing = runtime.device->torch().is_cuda() ? 1 : runtime.job.local_size();
  const int64_t room = runtime.device->memory_limit_bytes() / sharing;
  const int64_t host_room = device::host_memory_limit_bytes() / runtime.job.local_size();
  log::info("expected peak memory per rank: {} of {}", size(estimate.peak()), size(room));
  if (estimate.peak() > room)
    log::warn("this run will probably not fit. {}", estimate.state.advice());
  if (estimate.state.host.total() > host_room)
    log::warn("a rank offloads {} and has {} of host memory; offload to `disk` instead",
              size(estimate.state.host.total()), size(host_room));
}

void warn_of_idle_gpu(const asr::Estimator& estimator, const asr::Estimate& estimate) {
  const double seconds = estimator.seconds_per_rank() / static_cast<double>(estimate.rounds);
  const double wanted = estimator.seconds_to_fill_a_gpu();
  if (seconds >= wanted) return;
  log::warn(
      "a rank gets about {:.0f} s of audio at a time, so its GPU will probably wait for the host; "
      "this model wants about {:.0f} s. {}",
      seconds, wanted,
      estimate.rounds > 1 ? "Raise data.micro_batch_seconds, if memory allows"
                          : "Raise data.batch_seconds or data.batch_size, or use fewer GPUs");
}

}  // namespace

int train(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  config.read(settings, arguments.subject, arguments.overrides, job.size());
  job.set_timeout(config.train.timeout_seconds);
  std::map<std::string, std::string> values;
  for (const Settings::Key& key : settings.keys()) values[key.name] = dump_json(key.write());
  job.require_same(values);

  comm::Runtime runtime(job, config.runtime);
  const bool cuda = runtime.device->torch().is_cuda();
  const auto llm = asr::build_model(config, settings, cuda, job);
  asr::SpeechTask task(config, *llm, runtime);
  if (job.leads()) {
    const asr::Estimator estimator(config, *llm, task.corpus(), *task.epoch(0), cuda, job.size());
    const asr::Estimate estimate = estimator(config.train.zero, config.data.micro_batch_seconds);
    show_estimate(estimate, runtime);
    if (cuda) warn_of_idle_gpu(estimator, estimate);
  }
  return train::train(config.train, settings, task, runtime);
}

}  // namespace shardvox::cli
