#include "models/llm_asr/export/export.h"

#include <csignal>

#include "engine/base/heartbeat.h"
#include "engine/base/outputs/folder.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/comm/signals.h"
#include "tools/cli/options.h"
#include "workflows/export/model_card.h"
#include "workflows/setup/lineage.h"
#include "workflows/setup/output_files.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::cli {

namespace {

struct ExportCommandOptions {
  std::string model;
  FileOperands operands;
  std::optional<double> blend;
  bool overwrite = false;
  bool merge = false;
  bool round = false;
  bool funasr = false;
  std::string format;

  void add_to(CLI::App& command) {
    add_model(command, model);
    operands.add_to(command, "OUT", "A new folder");
    add_blend(command, blend);
    add_overwrite(command, overwrite);
    command.add_flag("--merge", merge,
                     "Write whole weights in the layout that came in, rather than adapters");
    command.add_flag("--round", round,
                     "Write changed weights in the base's type, rather than in fp32");
    command.add_flag("--funasr", funasr, "Write Fun-ASR-Nano as FunASR's model.pt");
    command
        .add_option("--format", format,
                    "`gguf` for llama.cpp, or `whisper-cpp`. By default `transformers`")
        ->check(CLI::IsMember({"transformers", "gguf", "whisper-cpp"}))
        ->excludes("--funasr");
  }
};

/// A loader would take an earlier model's weights or adapter in place of the new ones.
bool is_weights_or_adapter(const fs::path& file) {
  const std::string name = file.filename();
  const bool is_shard = name.starts_with("model") && name.find(".safetensors") != std::string::npos;
  return is_shard || name == "adapter_config.json" || name.starts_with("adapter_model.");
}

/// An export in there would replace a part of the model, or go with it when the run goes on.
void require_apart(const fs::path& out, const asr::Recogniser& recogniser) {
  const bool is_in_model = recogniser.is_saved_model() && lies_in(out, recogniser.saved_folder());
  const auto is_in_out = [&](const fs::path& file) { return lies_in(file.parent_path(), out); };
  if (is_in_model || std::ranges::any_of(recogniser.files(), is_in_out))
    throw InputError("{} {} the model that is to be exported; name a folder elsewhere",
                     out.string(), is_in_model ? "lies in" : "holds files of");
}

/// An export may be all that is left of a model, so only an export of the same place in the same
/// run replaces it.
std::string writer_for(const std::string& model) {
  if (!fs::exists(model)) return "export " + model;
  const bool is_checkpoint = fs::exists(fs::path(model) / checkpoint::kIndexFile);
  const std::string run = is_checkpoint
                              ? checkpoint::Checkpoint(model).run_id()
                              : FolderReceipt::read(model).value_or(FolderReceipt()).writer;
  return fmt::format("export {} {}", without_links(model).string(), run);
}

/// Has `fill` write the folder. A signal to end leaves nothing.
void write_unless_ended(OutputFolder& out, comm::Job& job,
                        const std::function<void(const fs::path&)>& fill) {
  struct Ended {};
  constexpr int kStatusOfSignal = 128;     // plus its number, as a shell has it
  comm::signals::stop_on_interrupt("\n");  // the message then starts on a line after the ^C
  comm::signals::stop_on(SIGTERM);
  const auto end_if_asked = [] {
    const int signal = comm::signals::stop_request();
    if (signal == SIGINT || signal == SIGTERM) throw Ended();
  };
  const auto fill_unless_ended = [&](const fs::path& folder) {
    const CancellationScope scope(end_if_asked);
    fill(folder);
  };
  try {
    out.write(fill_unless_ended, is_weights_or_adapter);
  } catch (const Ended&) {
    job.abort(kStatusOfSignal + comm::signals::stop_request(),
              "the export was interrupted, and nothing was written");
  }
}

const asr::Family::ServingTarget& find_runtime(const asr::Family& family,
                                               const std::string& format) {
  const auto found =
      std::ranges::find(family.runtimes, format, &asr::Family::ServingTarget::format);
  if (found != family.runtimes.end()) return *found;
  throw InputError(
      "this model has no {} format. whisper.cpp takes Whisper, and llama.cpp takes Qwen3-ASR or a "
      "composed model that was trained with model.projector.kind=voxtral",
      format);
}

/// An export that is exported again keeps what it had.
Json history_of(const asr::Recogniser& recogniser, const ExportCommandOptions& options) {
  const asr::SpeechLlm& llm = recogniser.llm();
  Json history = recogniser.history();
  if (!history.contains("bases")) {
    for (const asr::Base& base : llm.family().bases)
      history["bases"][base.key] = {{"location", base.files.pinned().text},
                                    {"checksum", llm.bases().at(base.key)}};
    history["scores"] = asr::scores_in_run(options.model, history, recogniser.data().index);
  }
  for (Json& base : history["bases"]) base["location"] = asr::public_name({base.at("location")});
  if (recogniser.allows_other_base()) history.erase("scores");
  if (options.blend.value_or(0) > 0) {
    history["blend"] = *options.blend;
    history.erase("scores");
  }
  return history;
}

/// That of a model from an earlier release can be found only while it is in its run's folder.
std::string speech_of(const asr::Recogniser& recogniser) {
  const fs::path folder = fs::canonical(recogniser.saved_folder());
  if (fs::exists(folder / asr::kSpeechFile)) return read_file(folder / asr::kSpeechFile);
  const auto recovered = asr::recover_data(folder, recogniser.data().index);
  return recovered && recovered->is_exact ? recovered->speech.to_bytes() : "";
}

int run_export(const ExportCommandOptions& options, comm::Job& job) {
  fs::path out;
  read_setting({options.operands.only_file(), "OUT", {}}, out);
  if (out.empty()) throw InputError("OUT is empty; name a folder");
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), options.operands.overrides.begin(),
                   options.operands.overrides.end());
  asr::Recogniser recogniser(options.model, overrides, job);
  if (options.blend) recogniser.blend_with_base(*options.blend);
  if (!job.leads()) return 0;

  require_apart(out, recogniser);
  OutputGate gate(options.overwrite);
  gate.protect(recogniser.files());
  OutputFolder folder_out(gate, {"OUT", out, writer_for(options.model)});
  folder_out.check();

  asr::ExportOptions how{
      .merge = options.merge, .round = options.round, .history = history_of(recogniser, options)};
  if (recogniser.is_saved_model()) how.speech = speech_of(recogniser);
  const asr::SpeechLlm& llm = recogniser.llm();
  const bool for_transformers = options.format.empty() || options.format == "transformers";
  if (options.round && (llm.family().as_one_model || !for_transformers))
    throw InputError("this export does not keep the base's layout or its types; leave out --round");
  if (options.funasr) {
    how.layout = llm.family().layout_for("funasr");
    if (how.layout == nullptr)
      throw InputError("--funasr is for Fun-ASR-Nano, and this is another model");
  }
  heartbeat("exporting");
  write_unless_ended(folder_out, job, [&](const fs::path& folder) {
    std::optional<asr::Family::ServingTarget> runtime = llm.family().as_one_model;
    if (for_transformers) {
      asr::export_model(llm, folder, how);
    } else {
      runtime = find_runtime(llm.family(), options.format);
      asr::export_for_runtime(llm, *runtime, folder);
    }
    write_atomically(folder / "README.md",
                     asr::model_card(how.history, runtime ? runtime->usage(llm) : ""));
  });
  fmt::print("{}\n", out.string());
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
