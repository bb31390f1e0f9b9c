#include "models/llm_asr/export/export.h"

#include <unistd.h>

#include "tools/app/recogniser.h"
#include "tools/commands.h"

namespace shardvox::commands {

int export_model(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("export takes one OUT folder; see `shardvox export --help`");
  fs::path out;
  read_setting({arguments.files.front(), "OUT", {}}, out);
  if (job.leads() &&
      (out.empty() || (fs::exists(out) && (!fs::is_directory(out) || !fs::is_empty(out)))))
    throw InputError("{} is there already; remove it, or name a new folder", out.string());
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  const app::Recogniser recogniser(arguments.subject, overrides, job);
  if (!job.leads()) return 0;

  job.activity().set("exporting");
  const fs::path partial =
      out.parent_path() / fmt::format(".{}.{}.partial", out.filename().string(), getpid());
  std::error_code error;
  if (fs::create_directories(partial, error); error)
    throw InputError("cannot write in {}: {}", out.parent_path().string(), error.message());
  try {
    asr::export_model(recogniser.llm(), partial,
                      {arguments.merge, arguments.round, arguments.funasr},
                      [&] { job.activity().tick(); });
  } catch (...) {
    fs::remove_all(partial, error);
    throw;
  }
  publish_folder(partial, out);
  fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace shardvox::commands
