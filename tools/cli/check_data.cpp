#include "data/corpus/summary.h"
#include "data/corpus/warnings.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/commands.h"
#include "workflows/setup/open_model.h"

namespace shardvox::cli {
namespace {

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
  for (const auto& [path, reading] : corpus.readings())
    fmt::print("{}\n", printable(path + ": " + reading.sentence()));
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

}  // namespace

int check_data(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("check-data needs a MANIFEST; see `shardvox check-data --help`");
  data::IndexConfig config;
  asr::Architecture architecture;
  Settings settings;
  config.describe(settings);
  architecture.describe(settings);
  for (const std::string& assignment : arguments.overrides) settings.read_override(assignment);
  config.trust_durations = false;
  config.decode = true;
  config.rebuild = true;
  const auto llm =
      settings.given("model")
          ? asr::build_model(architecture, /*seed=*/0, zero::Config().bucket(/*cuda=*/false), job)
          : nullptr;
  if (!job.leads()) return 0;

  std::vector<data::WeightedManifest> manifests;
  manifests.reserve(arguments.files.size());
  for (const std::string& file : arguments.files) manifests.push_back({file});
  const data::Corpus corpus(manifests, config, llm ? llm->limits() : data::Limits());
  const std::vector<data::Problem> warnings = data::find_warnings(corpus);
  std::vector<data::Problem> problems = corpus.misreadings();
  std::ranges::copy(corpus.problems(), std::back_inserter(problems));

  if (arguments.json) {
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

}  // namespace shardvox::cli
