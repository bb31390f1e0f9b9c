#include "models/llm_asr/export/export.h"

#include "models/llm_asr/task/recogniser.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

namespace {

bool is_free(const fs::path& folder) {
  if (folder.empty()) return false;
  return !fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder));
}

}  // namespace

int export_model(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("export takes one OUT folder; see `shardvox export --help`");
  fs::path out;
  read_setting({arguments.files.front(), "OUT", {}}, out);
  if (job.leads() && !is_free(out))
    throw InputError("{} is there already; remove it, or name a new folder", out.string());
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  asr::Recogniser recogniser(arguments.subject, overrides, job);
  if (arguments.blend) recogniser.blend_with_base(*arguments.blend);
  if (!job.leads()) return 0;

  asr::ExportOptions options{.merge = arguments.merge, .round = arguments.round};
  if (arguments.funasr) {
    options.layout = recogniser.llm().family().layout_for("funasr");
    if (options.layout == nullptr)
      throw InputError("--funasr is for Fun-ASR-Nano, and this is another model");
  }
  job.activity().set("exporting");
  write_folder(out, [&](const fs::path& folder) {
    asr::export_model(recogniser.llm(), folder, options, [&] { job.activity().tick(); });
  });
  fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace shardvox::cli
