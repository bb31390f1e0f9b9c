#include "workflows/evaluate/audit.h"

#include "data/manifests/flat_record.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/commands.h"
#include "workflows/setup/output_files.h"

namespace shardvox::cli {
namespace {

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
  for (const asr::Audited& row : std::span(audit.ranked).first(count)) dropped[row.place] = true;
  for (std::size_t place = 0; place < dropped.size(); ++place) {
    if (dropped[place]) continue;
    data::require_path_as_text(audit.utterances[place].audio);
    file.write(dump_json(data::to_record(audit.utterances[place])) + "\n");
  }
  file.finish();
  log::info("wrote {} to --output", count_of(dropped.size() - count, "utterance"));
}

}  // namespace

int audit(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("audit takes one MANIFEST, not {}; see `shardvox audit --help`",
                     arguments.files.size());
  asr::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  OutputGate gate(arguments.overwrite);
  std::optional<OutputFile> output;
  if (job.leads() && !arguments.output.empty()) {
    gate.protect(recogniser.files());
    gate.protect(asr::files_of(arguments.files, recogniser.data().index.manifest));
    output.emplace(gate, asr::named_output("audit", "--output", arguments.output));
  }
  const asr::Audit result = asr::audit_manifest(recogniser, arguments.files.front());
  if (!job.leads()) return 0;

  if (result.ranked.empty()) throw InputError("no utterance could be audited");
  // The file comes first, since whoever reads the list may close it early.
  gate.protect(asr::recordings_of(result.utterances));
  if (output) write_without_worst(*output, result, arguments.drop);
  for (const asr::Audited& row : result.ranked) {
    const data::Utterance& utterance = result.utterances[row.place];
    fmt::print("{}\n",
               arguments.json ? dump_json(json_line(utterance, row)) : text_line(utterance, row));
  }
  return 0;
}

}  // namespace shardvox::cli
