#include "tools/cli/options.h"
#include "workflows/setup/preparation.h"

namespace shardvox::cli {
namespace {

struct PrepareOptions {
  ConfigOperands config;
  bool rebuild = false;

  void add_to(CLI::App& command) {
    config.add_to(command);
    command.add_flag("--rebuild", rebuild, "Index the data, and run its commands, again");
  }
};

int run_prepare(const PrepareOptions& options, comm::Job& job) {
  asr::BoundConfig given =
      asr::read_run_config(options.config.file, options.config.overrides, /*ranks=*/0);
  data::IndexConfig& index = given.config.data.read.index;
  index.rebuild = options.rebuild;
  const int64_t utterances = asr::prepare_run(given, job);
  if (job.leads())
    fmt::print("The model is ready, and {} training utterances are indexed in {}\n", utterances,
               index.root().string());
  return 0;
}

}  // namespace

Command add_prepare(CLI::App& program) {
  return add_command(program,
                     {"prepare", "Download the models and index the data, with no GPU",
                      "shardvox prepare run.toml"},
                     run_prepare);
}

}  // namespace shardvox::cli
