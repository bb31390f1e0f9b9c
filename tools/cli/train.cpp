#include "engine/train/trainer.h"
#include "tools/cli/options.h"
#include "workflows/plan/planner.h"
#include "workflows/setup/output_files.h"
#include "workflows/train/speech_task.h"

namespace shardvox::cli {
namespace {

struct TrainOptions {
  ConfigOperands config;
  bool overwrite = false;
  bool json = false;

  void add_to(CLI::App& command) {
    config.add_to(command);
    add_overwrite(command, overwrite);
    command.add_flag("--json", json, "Print the run's folder as JSON, before it starts");
  }
};

/// The files that the run reads, and so must never replace.
std::vector<fs::path> inputs_of(const asr::OpenRun& run, const fs::path& config_file) {
  const asr::RunConfig& config = run.bound.config;
  std::vector<std::string> manifests;
  manifests.reserve(config.data.train.size() + config.data.valid.sets.size());
  for (const data::WeightedManifest& manifest : config.data.train)
    manifests.push_back(manifest.path);
  for (const auto& [name, manifest] : config.data.valid.sets) manifests.push_back(manifest.path);
  std::vector<fs::path> files = asr::files_of(manifests, config.data.read.index.manifest);
  const Location& from = config.start.from;
  std::ranges::copy(asr::files_of_model(*run.llm, from.is_folder() ? from.text : ""),
                    std::back_inserter(files));
  files.push_back(config_file);
  return files;
}

int run_train(const TrainOptions& options, comm::Job& job) {
  std::optional<asr::BoundConfig> given;
  job.read_once([&] {
    given.emplace(asr::read_run_config(options.config.file, options.config.overrides, job.size()));
  });
  const asr::RunConfig& config = given->config;
  asr::named_output("train", "train.trace", config.train.trace);
  job.set_timeout(config.train.timeout_seconds);
  std::map<std::string, std::string> values;
  for (const Settings::Key& key : given->settings.keys()) values[key.name] = dump_json(key.write());
  job.require_same(values);
  if (options.json && job.leads()) {
    fmt::print("{}\n", dump_json({{"output_dir", config.train.output_dir.string()}}));
    std::fflush(stdout);
  }

  comm::Runtime runtime(job, config.runtime);
  const asr::Hardware hardware = asr::Hardware::of(runtime);
  asr::OpenRun run(*given, hardware, job);
  const asr::BoundConfig planned = asr::plan_run(run, hardware, job);
  asr::SpeechTask task(planned.config, run, runtime);
  train::Config training = planned.config.train;
  training.overwrite = options.overwrite;
  if (job.leads()) training.inputs = inputs_of(run, options.config.file);
  return train::train(training, planned.settings, task, runtime);
}

}  // namespace

Command add_train(CLI::App& program) {
  return add_command(program,
                     {"train", "Train a model, or resume training it",
                      "mpirun -n 2 shardvox train run.toml zero.stage=3 output_dir=runs/first"},
                     run_train);
}

}  // namespace shardvox::cli
