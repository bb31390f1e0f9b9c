#include "tools/cli/options.h"
#include "workflows/recipes/first_config.h"

namespace shardvox::cli {
namespace {

struct InitOptions {
  std::string model;
  FileOperands operands;

  void add_to(CLI::App& command) {
    add_model(command, model);
    operands.add_to(command, "MANIFEST", "The manifests of the training data");
  }
};

int run_init(const InitOptions& options, comm::Job& job) {
  const std::string config =
      asr::first_config(options.model, options.operands.files, options.operands.overrides, job);
  if (job.leads()) fmt::print("{}", config);
  return 0;
}

}  // namespace

Command add_init(CLI::App& program) {
  return add_command(program,
                     {"init", "Print a config that suits a model, its data and this machine",
                      "shardvox init openai/whisper-tiny train.csv > run.toml"},
                     run_init);
}

}  // namespace shardvox::cli
