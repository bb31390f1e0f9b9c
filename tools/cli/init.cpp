#include "engine/base/error.h"
#include "tools/cli/commands.h"
#include "workflows/recipes/first_config.h"

namespace shardvox::cli {

int init(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("init takes one MANIFEST, not {}; see `shardvox init --help`",
                     arguments.files.size());
  const std::string config =
      asr::first_config(arguments.subject, arguments.files.front(), arguments.overrides, job);
  if (job.leads()) fmt::print("{}", config);
  return 0;
}

}  // namespace shardvox::cli
