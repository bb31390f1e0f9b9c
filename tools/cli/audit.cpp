#include "models/llm_asr/task/audit.h"

#include "data/manifests/json_records.h"
#include "engine/base/log.h"
#include "io/unicode.h"
#include "tools/cli/commands.h"
#include "tools/cli/output_file.h"

namespace shardvox::cli {
namespace {

Json json_line(const asr::Audited& row) {
  return {{"source", row.utterance.audio.path}, {"score", row.suspicion.score},
          {"reason", row.suspicion.reason},     {"key", row.utterance.key},
          {"where", row.utterance.where()},     {"label", row.utterance.text},
          {"transcript", row.hypothesis.text},  {"loss", row.hypothesis.label_loss}};
}

std::string text_line(const asr::Audited& row) {
  return fmt::format("{}\t{:.3f}\t{}: \"{}\" at {} is heard as \"{}\"",
                     io::printable(row.utterance.audio.path), row.suspicion.score,
                     row.suspicion.reason, io::printable(row.utterance.text),
                     io::printable(row.utterance.where()), io::printable(row.hypothesis.text));
}

void write_without_worst(const fs::path& output, std::vector<asr::Audited> ranked,
                         int64_t dropped) {
  if (dropped >= std::ssize(ranked))
    throw InputError("--drop {} leaves none of the {} utterances; lower it", dropped,
                     ranked.size());
  ranked.erase(ranked.begin(), ranked.begin() + dropped);
  std::ranges::sort(ranked, {}, &asr::Audited::place);
  std::string lines;
  for (const asr::Audited& row : ranked) lines += dump_json(data::to_record(row.utterance)) + "\n";
  File(output, File::Mode::create).write(lines);
  log::info("wrote {} utterances to {}", ranked.size(), output.string());
}

}  // namespace

int audit(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("audit takes one MANIFEST, not {}; see `shardvox audit --help`",
                     arguments.files.size());
  if (job.leads()) check_output_file("--output", arguments.output, arguments.files);
  asr::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  asr::Audit result = asr::audit_manifest(recogniser, arguments.files.front());
  if (!job.leads()) return 0;

  for (const data::Problem& problem : result.problems)
    log::warn("cannot be trained on, and is left out: {}", io::printable(problem.message()));
  if (result.ranked.empty()) throw InputError("no utterance could be audited");
  for (const asr::Audited& row : result.ranked)
    fmt::print("{}\n", arguments.json ? dump_json(json_line(row)) : text_line(row));
  if (!arguments.output.empty())
    write_without_worst(arguments.output, std::move(result.ranked), arguments.drop);
  return 0;
}

}  // namespace shardvox::cli
