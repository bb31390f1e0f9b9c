#include "engine/train/trainer.h"
#include "models/llm_asr/task/open_model.h"
#include "models/llm_asr/task/planner.h"
#include "models/llm_asr/task/speech_task.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

int train(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  job.read_once([&] { config.read(settings, arguments.subject, arguments.overrides, job.size()); });
  job.set_timeout(config.train.timeout_seconds);
  std::map<std::string, std::string> values;
  for (const Settings::Key& key : settings.keys()) values[key.name] = dump_json(key.write());
  job.require_same(values);
  if (arguments.json && job.leads()) {
    fmt::print("{}\n", dump_json({{"output_dir", config.train.output_dir.string()}}));
    std::fflush(stdout);
  }

  comm::Runtime runtime(job, config.runtime);
  const asr::Hardware hardware = asr::Hardware::of(runtime);
  const auto llm = asr::build_model(config, settings, hardware, job);
  asr::SpeechTask task(config, *llm, runtime);
  asr::plan_run(config, settings, *llm, task, hardware, job);
  return train::train(config.train, settings, task, runtime);
}

}  // namespace shardvox::cli
