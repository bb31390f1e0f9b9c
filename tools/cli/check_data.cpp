#include "data/corpus/summary.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/options.h"
#include "workflows/setup/preparation.h"

namespace shardvox::cli {
namespace {

struct CheckDataOptions {
  FileOperands operands;
  bool json = false;

  void add_to(CLI::App& command) {
    operands.add_to(
        command, "MANIFEST",
        "The manifests, whose lengths are checked against a model if its keys are given");
    add_json(command, json);
  }
};

constexpr double kSecondsPerHour = 3600;
constexpr int64_t kFullBar = 40;  // characters

void print_durations(const data::Corpus& corpus) {
  const std::vector<data::DurationBin> bins = data::duration_histogram(corpus);
  const int64_t total = std::max<int64_t>(1, corpus.size());
  for (std::size_t bin = 0; bin < bins.size(); ++bin) {
    const int64_t utterances = bins[bin].utterances;
    const int64_t bar = (kFullBar * utterances + total - 1) / total;  // rounded up
    fmt::print("{:>11} {:>9} {}\n", data::duration_bin_name(bin), utterances,
               std::string(bar, '#'));
  }
}

void print_problems(const std::vector<data::Problem>& problems, std::string_view kind) {
  fmt::print("\n{}\n", count_of(problems.size(), kind));
  for (const data::Problem& problem : problems) fmt::print("{}\n", printable(problem.message()));
}

void print(const data::Corpus& corpus, const std::vector<data::Problem>& warnings,
           const std::vector<data::Problem>& problems) {
  for (const auto& [path, report] : corpus.parse_reports())
    fmt::print("{}\n", printable(path + ": " + report.sentence()));
  fmt::print("{}, {:.2f} hours ({})\n\n", count_of(corpus.size(), "usable utterance"),
             corpus.seconds() / kSecondsPerHour, log::duration(corpus.seconds()));
  print_durations(corpus);
  fmt::print("\n");
  for (const auto& [rate, count] : corpus.totals().rates)
    fmt::print("{:>8} Hz {:>9}\n", rate, count);
  if (corpus.totals().mixed > 0)
    fmt::print("{} several channels, which are mixed\n",
               count_of(corpus.totals().mixed, "has", "have"));
  if (!warnings.empty()) print_problems(warnings, "warning");
  print_problems(problems, "problem");
}

int run_check_data(const CheckDataOptions& options, comm::Job& job) {
  const auto checked = asr::check_data(options.operands.files, options.operands.overrides, job);
  if (!checked) return 0;
  const auto& [corpus, warnings, problems] = *checked;
  if (options.json) {
    Json summary = data::summarise(corpus);
    summary["problems"] = problems;
    summary["warnings"] = warnings;
    fmt::print("{}\n", dump_json(summary));
  } else {
    print(corpus, warnings, problems);
  }
  if (problems.empty()) return 0;
  std::fflush(stdout);
  throw InputError("found {}, starting with {}", count_of(problems.size(), "problem"),
                   problems.front().message());
}

}  // namespace

Command add_check_data(CLI::App& program) {
  return add_command(program,
                     {"check-data", "Read all of the manifests' audio, and list every problem",
                      "shardvox check-data train.jsonl valid.jsonl"},
                     run_check_data);
}

}  // namespace shardvox::cli
