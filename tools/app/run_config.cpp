#include "tools/app/run_config.h"

namespace shardvox::app {

void RunConfig::read(Settings& settings, const fs::path& file,
                     const std::vector<std::string>& overrides, int ranks) {
  train.output_dir = fs::absolute("runs") / file.stem();
  describe(settings);
  settings.read_file(file);
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  if (train.zero.offload_parameters != zero::Offload::none && !settings.given("zero.stage"))
    train.zero.stage = 3;
  data.check();
  train.check();
  train.zero.check(ranks);
}

}  // namespace shardvox::app
