#include "workflows/recipes/import/import.h"

#include "tools/cli/options.h"

namespace shardvox::cli {
namespace {

struct ImportOptions {
  std::vector<std::string> words;
  int gpus = 1;

  void add_to(CLI::App& command) {
    command.add_option("--gpus", gpus, "How many GPUs the recipe ran on; by default 1")
        ->check(CLI::Range(1, kMostRanks));
    command.allow_extras()->parse_complete_callback(
        [this, &command] { words = command.remaining(); });
  }
};

int run_import(const ImportOptions& options, comm::Job& job) {
  if (job.leads()) fmt::print("{}", asr::import_recipe(options.words, options.gpus));
  return 0;
}

}  // namespace

Command add_import(CLI::App& program) {
  return add_command(
      program,
      {"import", "Print the config for a recipe of FunASR, WeNet or OSUM",
       "shardvox import conf/recipe.yaml ++optim_conf.lr=2e-4 --gpus 8 > run.toml\n\n"
       "Give the YAML file, the trainer's own ++key=value or flags, and any table.key=value."},
      run_import);
}

}  // namespace shardvox::cli
