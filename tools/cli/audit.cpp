#include "workflows/evaluate/audit.h"

#include "data/manifests/flat_record.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/options.h"
#include "workflows/setup/output_files.h"

namespace shardvox::cli {
namespace {

struct AuditOptions {
  std::string model;
  FileOperands operands;
  bool json = false;
  bool overwrite = false;
  std::string output;
  int64_t drop = 0;

  void add_to(CLI::App& command) {
    add_model(command, model);
    operands.add_to(command, "MANIFEST", "The manifest");
    add_json(command, json);
    add_overwrite(command, overwrite);
    CLI::Option* file = add_output(command, "--output", output,
                                   "Write the manifest without the worst to this JSON Lines file");
    CLI::Option* count = command.add_option("--drop", drop, "How many of the worst to leave out");
    count->check(CLI::NonNegativeNumber)->needs(file);
    file->needs(count);
  }
};

Json json_line(const data::Utterance& utterance, const asr::Audited& row) {
  return {{"source", utterance.audio.path},    {"score", row.suspicion.score},
          {"reason", row.suspicion.reason},    {"key", utterance.key},
          {"where", utterance.where()},        {"label", utterance.text},
          {"transcript", row.hypothesis.text}, {"loss", row.hypothesis.label_loss}};
}

std::string text_line(const data::Utterance& utterance, const asr::Audited& row) {
  return fmt::format("{}\t{:.3f}\t{}: \"{}\" at {} is heard as \"{}\"",
                     printable(utterance.audio.path), row.suspicion.score, row.suspicion.reason,
                     printable(utterance.text), printable(utterance.where()),
                     printable(row.hypothesis.text));
}

void write_without_worst(OutputFile& file, const asr::Audit& audit, int64_t count) {
  if (count >= std::ssize(audit.ranked))
    throw InputError("--drop {} leaves none of the {} utterances; lower it", count,
                     audit.ranked.size());
  std::vector<bool> dropped(audit.utterances.size());
  for (const asr::Audited& row : std::span(audit.ranked).first(count)) dropped[row.index] = true;
  for (std::size_t index = 0; index < dropped.size(); ++index) {
    if (dropped[index]) continue;
    data::require_path_as_text(audit.utterances[index].audio);
    file.write(dump_json(data::to_record(audit.utterances[index])) + "\n");
  }
  file.finish();
  log::info("wrote {} to --output", count_of(dropped.size() - count, "utterance"));
}

int run_audit(const AuditOptions& options, comm::Job& job) {
  const std::string& manifest = options.operands.only_file();
  asr::Recogniser recogniser(options.model, options.operands.overrides, job);
  OutputGate gate(options.overwrite);
  std::optional<OutputFile> output;
  if (job.leads() && !options.output.empty()) {
    gate.protect(recogniser.files());
    gate.protect(asr::files_of(options.operands.files, recogniser.data().index.manifest));
    output.emplace(gate, asr::named_output("audit", "--output", options.output));
  }
  const asr::Audit result = asr::audit_manifest(recogniser, manifest);
  if (!job.leads()) return 0;

  if (result.ranked.empty()) throw InputError("no utterance could be audited");
  // The file comes first, since whoever reads the list may close it early.
  gate.protect(asr::recordings_of(result.utterances));
  if (output) write_without_worst(*output, result, options.drop);
  for (const asr::Audited& row : result.ranked) {
    const data::Utterance& utterance = result.utterances[row.index];
    fmt::print("{}\n",
               options.json ? dump_json(json_line(utterance, row)) : text_line(utterance, row));
  }
  return 0;
}

}  // namespace

Command add_audit(CLI::App& program) {
  return add_command(
      program,
      {"audit", "Rank a manifest's utterances by how likely each label is wrong",
       "shardvox audit openai/whisper-small train.csv --drop 20 --output clean.jsonl"},
      run_audit);
}

}  // namespace shardvox::cli
