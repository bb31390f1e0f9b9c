#include "workflows/setup/preparation.h"

#include "data/corpus/warnings.h"
#include "workflows/setup/key_hints.h"
#include "workflows/setup/open_model.h"
#include "workflows/setup/run_data.h"

namespace shardvox::asr {

std::optional<CheckedData> check_data(const std::vector<std::string>& files,
                                      const std::vector<std::string>& overrides, comm::Job& job) {
  data::IndexConfig config;
  Architecture architecture;
  Settings settings;
  add_key_hints(settings);
  config.describe(settings);
  architecture.describe(settings);
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  config.trust_durations = false;
  config.decode = true;
  config.rebuild = true;
  const auto llm = settings.given("model") ? build_model(architecture, /*seed=*/0,
                                                         zero::Config().bucket(/*cuda=*/false), job)
                                           : nullptr;
  if (!job.leads()) return std::nullopt;

  std::vector<data::WeightedManifest> manifests;
  manifests.reserve(files.size());
  for (const std::string& file : files) manifests.push_back({file});
  data::Corpus corpus(manifests, config, llm ? llm->limits() : data::Limits());
  std::vector<data::Problem> warnings = data::find_warnings(corpus);
  std::vector<data::Problem> problems = corpus.misreadings();
  std::ranges::copy(corpus.problems(), std::back_inserter(problems));

  return CheckedData{std::move(corpus), std::move(warnings), std::move(problems)};
}

int64_t prepare_run(const BoundConfig& given, comm::Job& job) {
  const data::IndexConfig& index = given.config.data.read.index;
  // Only the commands' outputs can be stale, and a job that needs one makes it again.
  if (index.rebuild && job.leads()) fs::remove_all(index.audio_reader().command_cache());
  const auto [bound, llm] = resolve_model(given, Hardware(), job);
  const RunData data(bound.config, *llm, job);
  open_acoustics(bound.config.augmentation, bound.config.data.read, job);
  return data.train.corpus.size();
}

}  // namespace shardvox::asr
