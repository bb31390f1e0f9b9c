#include "engine/base/log.h"
#include "models/llm_asr/task/open_model.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

constexpr std::array kEdges{0, 1, 2, 5, 10, 15, 20, 30, 60};

Json summarise(const data::Corpus& corpus) {
  std::array<int64_t, kEdges.size()> counts{};
  for (const data::Item item : corpus.pool().items)
    ++counts.at(std::ranges::lower_bound(kEdges, item.seconds(), std::less{}) - kEdges.begin() - 1);
  Json result{{"utterances", corpus.size()},
              {"seconds", corpus.seconds()},
              {"problems", corpus.problems()},
              {"mixed_channels", corpus.totals().mixed},
              {"sample_rates", Json::object()}};
  for (std::size_t i = 0; i < kEdges.size(); ++i)
    result["durations"].push_back({{"above_seconds", kEdges.at(i)}, {"utterances", counts.at(i)}});
  for (const auto& [rate, count] : corpus.totals().rates)
    result["sample_rates"][std::to_string(rate)] = count;
  return result;
}

void print(const data::Corpus& corpus, const Json& result) {
  fmt::print("{} usable utterances, {:.2f} hours ({})\n\n", corpus.size(), corpus.seconds() / 3600,
             log::duration(corpus.seconds()));
  for (std::size_t i = 0; i < kEdges.size(); ++i) {
    const auto count = result.at("durations").at(i).at("utterances").get<int64_t>();
    const std::string range = i + 1 < kEdges.size()
                                  ? fmt::format("{} to {} s", kEdges.at(i), kEdges.at(i + 1))
                                  : "longer";
    fmt::print(
        "{:>11} {:>9} {}\n", range, count,
        std::string((40 * count + corpus.size() - 1) / std::max<int64_t>(1, corpus.size()), '#'));
  }
  fmt::print("\n");
  for (const auto& [rate, count] : corpus.totals().rates)
    fmt::print("{:>8} Hz {:>9}\n", rate, count);
  if (corpus.totals().mixed > 0)
    fmt::print("{} have several channels, which are mixed\n", corpus.totals().mixed);
  fmt::print("\n{} problems\n", corpus.problems().size());
  for (const data::Problem& problem : corpus.problems()) fmt::print("{}\n", problem.message());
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
  config.decode = config.rebuild = true;
  const auto llm = settings.given("model")
                       ? asr::build_model(architecture, 0, zero::Config().bucket(false), job)
                       : nullptr;
  if (!job.leads()) return 0;

  std::vector<data::WeightedManifest> manifests;
  manifests.reserve(arguments.files.size());
  for (const std::string& file : arguments.files) manifests.push_back({file});
  const data::Corpus corpus(manifests, config, llm ? llm->demands() : data::Demands(),
                           job.activity());
  const Json result = summarise(corpus);
  if (arguments.json) {
    fmt::print("{}\n", dump_json(result));
  } else {
    print(corpus, result);
  }
  if (corpus.problems().empty()) return 0;
  std::fflush(stdout);
  throw InputError("{} utterances have problems. The first is {}", corpus.problems().size(),
                   corpus.problems().front().message());
}

}  // namespace shardvox::cli
