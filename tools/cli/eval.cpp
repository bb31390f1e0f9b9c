#include "data/scoring/hotwords.h"
#include "data/scoring/report.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/text_decoder.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/eval_text.h"
#include "tools/cli/options.h"
#include "workflows/evaluate/evaluate.h"
#include "workflows/setup/output_files.h"

namespace shardvox::cli {
namespace {

struct EvalOptions {
  std::string model;
  FileOperands operands;
  bool json = false;
  std::optional<double> blend;
  bool overwrite = false;
  std::string hypotheses;
  std::vector<std::string> columns;
  std::string against;
  std::string report;
  std::string hotwords;
  std::string hotwords_file;
  bool withhold_hotwords = false;

  void add_to(CLI::App& command) {
    add_model(command, model);
    operands.add_to(command, "MANIFEST", "The manifests");
    add_json(command, json);
    add_blend(command, blend);
    add_overwrite(command, overwrite);
    add_output(command, "--hypotheses", hypotheses,
               "Write each transcript and alignment to this JSON Lines file, and the totals "
               "and settings beside it");
    command
        .add_option("--by", columns,
                    "Also score each value of this column, or each range of duration")
        ->allow_extra_args(false);
    command.add_option("--against", against, "Compare with this MODEL, utterance by utterance");
    add_output(command, "--report", report,
               "Write the scores and the worst utterances, with audio, to this HTML file");
    command.add_option("--hotwords", hotwords,
                       "Give every utterance these words, joined by commas, and score them");
    command
        .add_option("--hotwords-file", hotwords_file,
                    "Take the hotwords from this file, one to a line")
        ->excludes("--hotwords")
        ->each(refuse_url);
    command.add_flag("--withhold-hotwords", withhold_hotwords,
                     "Score the hotwords without telling the model");
  }
};

std::string hotword_list(const EvalOptions& options) {
  const bool has_file = !options.hotwords_file.empty();
  const std::vector<std::string> entries =
      data::split_hotwords(has_file ? read_text(options.hotwords_file) : options.hotwords);
  if (has_file && entries.empty())
    throw InputError("--hotwords-file: {} lists no words", options.hotwords_file);
  return fmt::format("{}", fmt::join(entries, ", "));
}

/// out.jsonl has out.summary.json, and any other name keeps its suffix, as in hyp.dev.summary.json.
Output summary_beside(const fs::path& hypotheses) {
  fs::path path = hypotheses;
  if (path.extension() == ".jsonl" || path.extension() == ".json") path.replace_extension();
  return {"the summary of --hypotheses", path.concat(".summary.json"),
          "eval --hypotheses " + hypotheses.filename().string()};
}

/// The files that the options ask for. They are claimed before the work.
struct EvalFiles {
  EvalFiles(OutputGate& gate, const EvalOptions& options) {
    if (!options.hypotheses.empty()) {
      hypotheses.emplace(gate, asr::named_output("eval", "--hypotheses", options.hypotheses));
      if (!hypotheses->is_stream()) summary.emplace(gate, summary_beside(options.hypotheses));
    }
    if (!options.report.empty())
      report.emplace(gate, asr::named_output("eval", "--report", options.report));
  }

  std::optional<OutputFile> hypotheses;
  std::optional<OutputFile> summary;
  std::optional<OutputFile> report;
};

/// What decided the scores beside the settings.
void add_options(const EvalOptions& options, const asr::EvaluationRequest& request, Json& summary) {
  if (options.blend) summary["blend"] = *options.blend;
  if (summary.contains("against")) summary["against"]["model"] = options.against;
  if (summary.contains("hotwords"))
    summary["hotwords"].update(
        {{"list", request.hotwords}, {"withheld", request.withhold_hotwords}});
}

void write_hypotheses(OutputFile& file, const std::vector<asr::EvaluatedSet>& sets) {
  for (const asr::EvaluatedSet& set : sets) {
    const data::Evaluation& evaluation = set.evaluation;
    for (std::size_t i = 0; i < evaluation.rows.size(); ++i) {
      Json line = evaluation.rows[i].to_json();
      if (sets.size() > 1) line["manifest"] = evaluation.manifest;
      if (!evaluation.other_rows.empty())
        line["other_hypothesis"] = evaluation.other_rows[i].hypothesis;
      file.write(dump_json(line) + "\n");
    }
  }
  file.finish();
}

void write_summaries(OutputFile& file, const Json& summaries) {
  file.write(dump_json(summaries.size() == 1 ? summaries.front() : summaries, 2) + "\n");
  file.finish();
}

/// A report is passed around, so it names no folder.
std::string name_in_report(const std::string& model) {
  if (!fs::exists(model)) return asr::public_name({model});
  const fs::path folder = fs::canonical(model);
  const bool is_part_of_a_run = folder.filename() == "final" || folder.filename() == "average";
  return is_part_of_a_run ? folder.parent_path().filename() / folder.filename() : folder.filename();
}

void write_report(OutputFile& file, const EvalOptions& options,
                  const std::vector<asr::EvaluatedSet>& sets, const data::AudioReader& reader) {
  heartbeat("writing the report");
  const std::string blend = options.blend ? fmt::format(" with --blend {}", *options.blend) : "";
  data::Report report(name_in_report(options.model) + blend, name_in_report(options.against),
                      reader);
  for (const asr::EvaluatedSet& set : sets)
    report.add(set.evaluation, options.columns, std::ssize(set.skipped.lines()));
  file.write(report.html());
  file.finish();
}

void print_summaries(const Json& summaries, bool as_json) {
  for (const Json& summary : summaries) {
    if (as_json) {
      fmt::print("{}\n", dump_json(summary));
      continue;
    }
    if (summaries.size() > 1)
      fmt::print("{}{}\n", &summary == &summaries.front() ? "" : "\n",
                 printable(summary.at("manifest").get<std::string>()));
    print_summary(summary);
  }
}

int run_eval(const EvalOptions& options, comm::Job& job) {
  const asr::EvaluationRequest request{options.operands.files, options.columns,
                                       hotword_list(options), options.withhold_hotwords};
  asr::Recogniser model(options.model, options.operands.overrides, job);
  if (options.blend) model.blend_with_base(*options.blend);
  std::optional<asr::Recogniser> other;
  if (!options.against.empty()) {
    other.emplace(options.against, options.operands.overrides, job, &model);
    other->match(model);
  }
  OutputGate gate(options.overwrite);
  std::optional<EvalFiles> files;
  if (job.leads()) {
    gate.protect(asr::files_of(options.operands.files, model.data().index.manifest));
    gate.protect({options.hotwords_file});
    gate.protect(model.files());
    if (other) gate.protect(other->files());
    files.emplace(gate, options);
  }
  asr::Journal journal(gate, options.hypotheses, job);
  const std::vector<asr::EvaluatedSet> sets =
      asr::evaluate(request, model, other ? &*other : nullptr, journal);
  if (!files) return 0;

  Json summaries = Json::array();
  for (const auto& [evaluation, skipped] : sets) {
    Json summary = evaluation.summary(options.columns);
    summary.update({{"skipped", skipped.lines()}, {"settings", model.settings()}});
    add_options(options, request, summary);
    for (const Json& line : skipped.lines())
      log::warn("not scored: {}", line.get<data::Problem>().message());
    for (const data::Scored& row : evaluation.rows) gate.protect({row.utterance.audio.path});
    summaries.push_back(std::move(summary));
    heartbeat();
  }
  // The files come first, since whoever reads the standard output may close it early.
  if (files->hypotheses) write_hypotheses(*files->hypotheses, sets);
  if (files->summary) write_summaries(*files->summary, summaries);
  if (files->report) write_report(*files->report, options, sets, model.transcriber().reader);
  journal.remove();
  print_summaries(summaries, options.json);
  return 0;
}

}  // namespace

Command add_eval(CLI::App& program) {
  return add_command(
      program,
      {"eval", "Measure the error rates on manifests",
       "shardvox eval runs/first/final test.jsonl --against openai/whisper-tiny --report out.html"},
      run_eval);
}

}  // namespace shardvox::cli
