#include "tools/cli/options.h"
#include "workflows/export/export_folder.h"

namespace shardvox::cli {
namespace {

struct ExportCommandOptions {
  asr::ExportRequest request;
  FileOperands operands;

  void add_to(CLI::App& command) {
    add_model(command, request.model);
    operands.add_to(command, "OUT", "A new folder");
    add_blend(command, request.blend);
    add_overwrite(command, request.overwrite);
    command.add_flag("--merge", request.merge,
                     "Write whole weights in the layout that came in, rather than adapters");
    command.add_flag("--round", request.round,
                     "Write changed weights in the base's type, rather than in fp32");
    CLI::Option* funasr = command.add_flag_callback(
        "--funasr", [this] { request.format = "funasr"; },
        "Short for --format funasr, which writes FunASR's model.pt");
    command.add_option("--format", request.format, asr::describe_export_formats())
        ->check(CLI::IsMember(asr::export_format_names()))
        ->excludes(funasr);
  }
};

int run_export(const ExportCommandOptions& options, comm::Job& job) {
  asr::ExportRequest request = options.request;
  request.out = options.operands.only_file();
  request.overrides = options.operands.overrides;
  const fs::path out = asr::export_folder(request, job);
  if (job.leads()) fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace

Command add_export(CLI::App& program) {
  return add_command(
      program,
      {"export", "Write a model for transformers, PEFT, FunASR, whisper.cpp or llama.cpp",
       "shardvox export runs/first/final my-model --merge"},
      run_export);
}

}  // namespace shardvox::cli
