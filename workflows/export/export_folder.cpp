#include "workflows/export/export_folder.h"

#include <csignal>

#include "engine/base/heartbeat.h"
#include "engine/base/outputs/folder.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/comm/signals.h"
#include "lora/peft_config.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/serving.h"
#include "workflows/export/model_card.h"
#include "workflows/setup/lineage.h"
#include "workflows/setup/output_files.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {
namespace {

/// A loader would take an earlier model's weights or adapter in place of the new ones.
bool is_weights_or_adapter(const fs::path& file) {
  const std::string name = file.filename();
  const bool is_shard = name.starts_with("model") && name.find(".safetensors") != std::string::npos;
  return is_shard || name == "adapter_config.json" || name.starts_with("adapter_model.");
}

/// An export in there would replace a part of the model, or go with it when the run goes on.
void require_apart(const fs::path& out, const Recogniser& recogniser) {
  const bool is_in_model = recogniser.is_saved_model() && lies_in(out, recogniser.saved_folder());
  const auto is_in_out = [&](const fs::path& file) { return lies_in(file.parent_path(), out); };
  if (is_in_model || std::ranges::any_of(recogniser.files(), is_in_out))
    throw InputError("{} {} the model that is to be exported; name a folder elsewhere",
                     out.string(), is_in_model ? "lies in" : "holds files of");
}

/// An export may be all that is left of a model, so only an export of the same folder in the same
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

/// A MODEL that is someone's PEFT adapter has a name and a licence of its own, besides its base's.
void add_outside_adapter(Json& bases, const std::string& model) {
  if (model.empty()) return;
  Location location;
  shardvox::read_setting({model, "MODEL", {}}, location);
  const hub::Repository files("MODEL", location, /*shapes_only=*/false);
  const auto is_it = [&](const Json& base) { return base.at("location") == files.pinned().text; };
  if (!files.find(lora::kPeftConfigFile) || std::ranges::any_of(bases, is_it)) return;
  Weights weights = files.weights("adapter_model.safetensors");
  if (weights.empty()) weights = files.weights("adapter_model.bin");
  bases["adapter"] = {{"location", files.pinned().text},
                      {"checksum", sample_checksum(weights)},
                      {"licence", licence_of(files)}};
}

/// An export that is exported again keeps what it had.
Json history_of(const Recogniser& recogniser, const ExportRequest& request,
                const ExportFormat& format) {
  const SpeechLlm& llm = recogniser.llm();
  Json history = recogniser.history();
  if (!history.contains("bases")) {
    for (const Base& base : llm.family().bases)
      history["bases"][base.key] = {{"location", base.files.pinned().text},
                                    {"checksum", llm.bases().at(base.key)},
                                    {"licence", licence_of(base.files)}};
    if (!recogniser.is_saved_model()) add_outside_adapter(history["bases"], request.model);
    history["scores"] = scores_in_run(request.model, history, recogniser.data().index);
    const double to_start = blend_in_run(request.model);
    if (to_start > 0) history["blend_to_start"] = to_start;
  }
  for (Json& base : history["bases"]) base["location"] = public_name({base.at("location")});
  const double share = request.blend.value_or(0);
  // What is left of the training after two blends is the product of what each leaves.
  if (share > 0) history["blend"] = 1 - (1 - share) * (1 - history.value("blend", 0.0));
  const bool has_other_weights =
      share > 0 || request.round || format.narrows_weights || llm.architecture().is_quantised();
  if (has_other_weights || !recogniser.is_as_stored()) history.erase("scores");
  return history;
}

/// As the hub names it; empty if it has no name there.
std::string library_of(const ExportFormat& format, const fs::path& folder) {
  if (fs::exists(folder / lora::kPeftConfigFile)) return "peft";
  if (format.name == kTransformersFormat.name && fs::exists(folder / "model.safetensors"))
    return "transformers";
  return fs::exists(folder / "model.pt") ? "funasr" : "";
}

/// The speech record of a model from an earlier release can be found only in its run's folder.
std::string speech_of(const Recogniser& recogniser) {
  const fs::path folder = fs::canonical(recogniser.saved_folder());
  if (fs::exists(folder / kSpeechFile)) return read_file(folder / kSpeechFile);
  const auto recovered = recover_data(folder, recogniser.data().index);
  return recovered && recovered->is_exact ? recovered->speech.to_bytes() : "";
}

}  // namespace

std::vector<std::string> export_format_names() {
  std::vector<std::string> names;
  for (const FormatName& format : all_export_formats()) names.emplace_back(format.name);
  return names;
}

std::string describe_export_formats() {
  std::vector<std::string> others;
  for (const FormatName& format : all_export_formats()) {
    if (format.name != kTransformersFormat.name)
      others.push_back(fmt::format("`{}` for {}", format.name, format.reader));
  }
  return fmt::format("{}. By default `{}`", fmt::join(others, ", "), kTransformersFormat.name);
}

fs::path export_folder(const ExportRequest& request, comm::Job& job) {
  fs::path out;
  shardvox::read_setting({request.out, "OUT", {}}, out);
  if (out.empty()) throw InputError("OUT is empty; name a folder");
  std::vector<std::string> overrides{"device=cpu"};
  overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
  Recogniser recogniser(request.model, overrides, job);
  if (request.blend) recogniser.blend_with_base(*request.blend);
  if (!job.leads()) return out;

  require_apart(out, recogniser);
  OutputGate gate(request.overwrite);
  gate.protect(recogniser.files());
  OutputFolder folder_out(gate, {"OUT", out, writer_for(request.model)});
  folder_out.check();

  const SpeechLlm& llm = recogniser.llm();
  const ExportFormat& format = find_export_format(llm.family(), request.format);
  ExportOptions options{.merge = request.merge,
                        .round = request.round,
                        .history = history_of(recogniser, request, format),
                        .serving = recogniser.serving(),
                        .decode = recogniser.transcriber().config};
  if (recogniser.is_saved_model()) options.speech = speech_of(recogniser);
  heartbeat("exporting");
  write_unless_ended(folder_out, job, [&](const fs::path& folder) {
    format.write(llm, options, folder);
    write_atomically(folder / "README.md", model_card(llm, options, library_of(format, folder),
                                                      format.usage(llm, options, folder)));
  });
  return out;
}

}  // namespace shardvox::asr
