#include "models/llm_asr/export/export.h"

#include <csignal>

#include "engine/base/new_folder.h"
#include "engine/comm/signals.h"
#include "models/llm_asr/task/model_card.h"
#include "models/llm_asr/task/recogniser.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

namespace {

using Tick = std::function<void()>;

/// Has `fill` write the folder, and call its argument now and then. A signal to end leaves nothing.
void write_unless_ended(const fs::path& out, comm::Job& job,
                        const std::function<void(const fs::path&, const Tick&)>& fill) {
  struct Ended {};
  constexpr int kStatusOfSignal = 128;     // plus its number, as a shell has it
  comm::signals::stop_on_interrupt("\n");  // the message then starts on a line after the ^C
  comm::signals::stop_on(SIGTERM);
  const Tick tick = [&job] {
    job.activity().tick();
    const int signal = comm::signals::stop_request();
    if (signal == SIGINT || signal == SIGTERM) throw Ended();
  };
  try {
    fill_folder(out, [&](const fs::path& folder) { fill(folder, tick); });
  } catch (const Ended&) {
    job.abort(kStatusOfSignal + comm::signals::stop_request(),
              "the export was interrupted, and nothing was written");
  }
}

const asr::Family::Runtime& find_runtime(const asr::Family& family, const std::string& format) {
  const auto found = std::ranges::find(family.runtimes, format, &asr::Family::Runtime::format);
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
    history["scores"] = asr::scores_in_run(arguments.subject);
  }
  if (arguments.blend.value_or(0) > 0) {
    history["blend"] = *arguments.blend;
    history.erase("scores");
  }
  return history;
}

}  // namespace

int export_model(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("export takes one OUT folder; see `shardvox export --help`");
  fs::path out;
  read_setting({arguments.files.front(), "OUT", {}}, out);
  if (job.leads() && !is_free_folder(out))
    throw InputError("{} is there already; remove it, or name a new folder", out.string());
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  asr::Recogniser recogniser(arguments.subject, overrides, job);
  if (arguments.blend) recogniser.blend_with_base(*arguments.blend);
  if (!job.leads()) return 0;

  asr::ExportOptions options{.merge = arguments.merge,
                             .round = arguments.round,
                             .history = history_of(recogniser, arguments)};
  const asr::SpeechLlm& llm = recogniser.llm();
  const bool for_transformers = arguments.format.empty() || arguments.format == "transformers";
  if (arguments.round && (llm.family().as_one_model || !for_transformers))
    throw InputError("this export does not keep the base's layout or its types; leave out --round");
  if (arguments.funasr) {
    options.layout = llm.family().layout_for("funasr");
    if (options.layout == nullptr)
      throw InputError("--funasr is for Fun-ASR-Nano, and this is another model");
  }
  job.activity().set("exporting");
  write_unless_ended(out, job, [&](const fs::path& folder, const Tick& tick) {
    std::optional<asr::Family::Runtime> runtime = llm.family().as_one_model;
    if (for_transformers) {
      asr::export_model(llm, folder, options, tick);
    } else {
      runtime = find_runtime(llm.family(), arguments.format);
      asr::export_for_runtime(llm, *runtime, folder, tick);
    }
    write_atomically(folder / "README.md",
                     asr::model_card(options.history, runtime ? runtime->usage(llm) : ""));
  });
  fmt::print("{}\n", out.string());
  return 0;
}

}  // namespace shardvox::cli
