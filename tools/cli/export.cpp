#include "models/llm_asr/export/export.h"

#include <csignal>

#include "engine/base/heartbeat.h"
#include "engine/base/outputs/folder.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/comm/signals.h"
#include "tools/cli/commands.h"
#include "workflows/export/model_card.h"
#include "workflows/setup/lineage.h"
#include "workflows/setup/output_files.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::cli {

namespace {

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
Json history_of(const asr::Recogniser& recogniser, const Arguments& arguments) {
  const asr::SpeechLlm& llm = recogniser.llm();
  Json history = recogniser.history();
  if (!history.contains("bases")) {
    for (const asr::Base& base : llm.family().bases)
      history["bases"][base.key] = {{"location", base.files.pinned().text},
                                    {"checksum", llm.bases().at(base.key)}};
    history["scores"] = asr::scores_in_run(arguments.subject, history, recogniser.data().index);
  }
  for (Json& base : history["bases"]) base["location"] = asr::public_name({base.at("location")});
  if (recogniser.allows_other_base()) history.erase("scores");
  if (arguments.blend.value_or(0) > 0) {
    history["blend"] = *arguments.blend;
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

}  // namespace

int export_model(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("export takes one OUT folder; see `shardvox export --help`");
  fs::path out;
  read_setting({arguments.files.front(), "OUT", {}}, out);
  if (out.empty()) throw InputError("OUT is empty; name a folder");
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  asr::Recogniser recogniser(arguments.subject, overrides, job);
  if (arguments.blend) recogniser.blend_with_base(*arguments.blend);
  if (!job.leads()) return 0;

  require_apart(out, recogniser);
  OutputGate gate(arguments.overwrite);
  gate.protect(recogniser.files());
  OutputFolder folder_out(gate, {"OUT", out, writer_for(arguments.subject)});
  folder_out.check();

  asr::ExportOptions options{.merge = arguments.merge,
                             .round = arguments.round,
                             .history = history_of(recogniser, arguments)};
  if (recogniser.is_saved_model()) options.speech = speech_of(recogniser);
  const asr::SpeechLlm& llm = recogniser.llm();
  const bool for_transformers = arguments.format.empty() || arguments.format == "transformers";
  if (arguments.round && (llm.family().as_one_model || !for_transformers))
    throw InputError("this export does not keep the base's layout or its types; leave out --round");
  if (arguments.funasr) {
    options.layout = llm.family().layout_for("funasr");
    if (options.layout == nullptr)
      throw InputError("--funasr is for Fun-ASR-Nano, and this is another model");
  }
  heartbeat("exporting");
  write_unless_ended(folder_out, job, [&](const fs::path& folder) {
    std::optional<asr::Family::ServingTarget> runtime = llm.family().as_one_model;
    if (for_transformers) {
      asr::export_model(llm, folder, options);
    } else {
      runtime = find_runtime(llm.family(), arguments.format);
      asr::export_for_runtime(llm, *runtime, folder);
    }
    write_atomically(folder / "README.md",
                     asr::model_card(options.history, runtime ? runtime->usage(llm) : ""));
  });
  fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace shardvox::cli
