#include "workflows/export/average.h"

#include <fmt/ranges.h>

#include "tools/cli/options.h"

namespace shardvox::cli {
namespace {

struct AverageOptions : asr::AverageRequest {
  void add_to(CLI::App& command) {
    command.add_option("RUN", run, "A run's output_dir")->required()->each(refuse_url);
    add_overwrite(command, overwrite);
    CLI::Option* best_option =
        command.add_option("--best", best, "The N best checkpoints")->check(CLI::PositiveNumber);
    command
        .add_option(
            "--by", by,
            "loss, accuracy, wer, cer or mer, or SET/wer; by default the run's checkpoint.best_by")
        ->needs(best_option);
    command.add_option("--last", last, "The N newest checkpoints")
        ->check(CLI::PositiveNumber)
        ->excludes(best_option);
  }
};

int run_average(const AverageOptions& options, comm::Job& job) {
  if (!job.leads()) return 0;
  const std::vector<int64_t> steps = asr::write_average(options);
  fmt::print("{} is the mean of steps {}\n", options.folder().string(), fmt::join(steps, ", "));
  return 0;
}

}  // namespace

Command add_average(CLI::App& program) {
  return add_command(program,
                     {"average", "Average a run's checkpoints into RUN/average/",
                      "shardvox average runs/first --best 3 --by wer"},
                     run_average);
}

}  // namespace shardvox::cli
