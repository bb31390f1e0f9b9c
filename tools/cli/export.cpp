#include "models/llm_asr/export/export.h"

#include "models/llm_asr/task/recogniser.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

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
  const asr::Recogniser recogniser(arguments.subject, overrides, job);
  if (!job.leads()) return 0;

  job.activity().set("exporting");
  write_folder(out, [&](const fs::path& folder) {
    asr::export_model(recogniser.llm(), folder,
                      {arguments.merge, arguments.round, arguments.funasr},
                      [&] { job.activity().tick(); });
  });
  fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace shardvox::cli
