#include "workflows/recipes/import/import.h"

#include "tools/cli/commands.h"

namespace shardvox::cli {

int import_recipe(const Arguments& arguments, comm::Job& job) {
  if (job.leads()) fmt::print("{}", asr::import_recipe(arguments.recipe_words, arguments.ranks));
  return 0;
}

}  // namespace shardvox::cli
