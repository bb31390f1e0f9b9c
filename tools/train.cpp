#include "engine/train/trainer.h"
#include "tools/app/open_model.h"
#include "tools/app/speech_task.h"
#include "tools/commands.h"

namespace shardvox::commands {

int train(const Arguments& arguments, comm::Job& job) {
  app::RunConfig config;
  config.train.output_dir = fs::absolute("runs") / fs::path(arguments.subject).stem();
  Settings settings;
  config.describe(settings);
  settings.read_file(arguments.subject);
  for (const std::string& assignment : arguments.overrides) settings.read_override(assignment);
  config.data.check();
  config.train.check();
  job.set_timeout(config.train.timeout_seconds);

  std::map<std::string, std::string> values;
  for (const Settings::Key& key : settings.keys()) values[key.name] = dump_json(key.write());
  job.require_same(values);

  comm::Runtime runtime(job, config.runtime);
  std::optional<asr::SavedModel> saved;
  if (!config.start.from.text.empty())
    saved = app::open_saved_model("model.from", config.start.from, settings, job);
  const auto llm = app::build_model(config.architecture, config.seed, config.train.zero, runtime);
  asr::set_starting_point(*llm, saved, config.start, config.lora, job.activity());
  app::SpeechTask task(config, *llm, runtime);
  return train::train(config.train, settings, task, runtime);
}

}  // namespace shardvox::commands
