#include "engine/train/trainer.h"
#include "tools/cli/commands.h"
#include "workflows/plan/planner.h"
#include "workflows/setup/open_model.h"
#include "workflows/setup/output_files.h"
#include "workflows/train/speech_task.h"

namespace shardvox::cli {
namespace {

std::vector<fs::path> inputs_of(const Arguments& arguments, const asr::RunConfig& config,
                                const asr::SpeechLlm& llm) {
  std::vector<std::string> manifests;
  manifests.reserve(config.data.train.size() + config.data.valid.sets.size());
  for (const data::WeightedManifest& manifest : config.data.train)
    manifests.push_back(manifest.path);
  for (const auto& [name, manifest] : config.data.valid.sets) manifests.push_back(manifest);
  std::vector<fs::path> files = asr::files_of(manifests, config.data.read.index.manifest);
  const Location& from = config.start.from;
  std::ranges::copy(asr::files_of_model(llm, from.is_folder() ? from.text : ""),
                    std::back_inserter(files));
  files.emplace_back(arguments.subject);
  return files;
}

}  // namespace

int train(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  job.read_once([&] { config.read(settings, arguments.subject, arguments.overrides, job.size()); });
  asr::named_output("train", "train.trace", config.train.trace);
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
  config.train.overwrite = arguments.overwrite;
  if (job.leads()) config.train.inputs = inputs_of(arguments, config, *llm);
  asr::plan_run(config, settings, *llm, task, hardware, job);
  return train::train(config.train, settings, task, runtime);
}

}  // namespace shardvox::cli
