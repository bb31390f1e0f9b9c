#include "tools/cli/commands.h"
#include "workflows/setup/open_model.h"
#include "workflows/setup/run_data.h"

namespace shardvox::cli {

int prepare(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  config.read(settings, arguments.subject, arguments.overrides, /*ranks=*/0);
  data::IndexConfig& index = config.data.read.index;
  index.rebuild = arguments.rebuild;
  // Only these can be stale, and a job that needs one makes it again.
  if (index.rebuild && job.leads()) fs::remove_all(index.audio_reader().command_cache());
  const auto llm = asr::build_model(config, settings, asr::Hardware(), job);
  for (const asr::Base& base : llm->family().bases) base.side_files();  // an export will want them
  const asr::RunData data(config, *llm, job);
  asr::open_acoustics(config.augmentation, config.data.read, job);
  if (job.leads())
    fmt::print("The model is ready, and {} training utterances are indexed in {}\n",
               data.train.corpus.size(), index.root().string());
  return 0;
}

}  // namespace shardvox::cli
