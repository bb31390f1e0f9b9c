#include "data/scoring/hotwords.h"
#include "data/scoring/report.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/commands.h"
#include "tools/cli/eval_text.h"
#include "workflows/evaluate/evaluate.h"
#include "workflows/setup/output_files.h"

namespace shardvox::cli {
namespace {

std::string hotword_list(const Arguments& arguments) {
  const bool has_file = !arguments.hotwords_file.empty();
  const std::vector<std::string> entries =
      data::split_hotwords(has_file ? read_text(arguments.hotwords_file) : arguments.hotwords);
  if (has_file && entries.empty())
    throw InputError("--hotwords-file: {} lists no words", arguments.hotwords_file);
  return fmt::format("{}", fmt::join(entries, ", "));
}

/// out.jsonl has out.summary.json, and any other name keeps its suffix, as in hyp.dev.summary.json.
Output summary_beside(const fs::path& hypotheses) {
  fs::path path = hypotheses;
  if (path.extension() == ".jsonl" || path.extension() == ".json") path.replace_extension();
  return {"the summary of --hypotheses", path.concat(".summary.json"),
          "eval --hypotheses " + hypotheses.filename().string()};
}

/// Those that the options ask for. They are claimed before the work.
struct EvalFiles {
  EvalFiles(OutputGate& gate, const Arguments& arguments) {
    if (!arguments.hypotheses.empty()) {
      hypotheses.emplace(gate, asr::named_output("eval", "--hypotheses", arguments.hypotheses));
      if (!hypotheses->is_stream()) summary.emplace(gate, summary_beside(arguments.hypotheses));
    }
    if (!arguments.report.empty())
      report.emplace(gate, asr::named_output("eval", "--report", arguments.report));
  }

  std::optional<OutputFile> hypotheses;
  std::optional<OutputFile> summary;
  std::optional<OutputFile> report;
};

/// A tuned model remembers its language. A stock one guesses, which would flatter the tuned one.
void warn_if_only_first_knows_language(const asr::Recogniser& first, const asr::Recogniser& other) {
  constexpr const char* kKey = "data.language";
  const std::string language = first.settings().value(kKey, "");
  if (language.empty() || !other.settings().value(kKey, "").empty()) return;
  log::warn("the model of --against is not told the language; add {}={} to tell both", kKey,
            language);
}

/// What decided the scores beside the settings.
void add_options(const Arguments& arguments, const asr::EvaluationRequest& request, Json& summary) {
  if (arguments.blend) summary["blend"] = *arguments.blend;
  if (summary.contains("against")) summary["against"]["model"] = arguments.against;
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

void write_report(OutputFile& file, const Arguments& arguments,
                  const std::vector<asr::EvaluatedSet>& sets, const data::AudioReader& reader) {
  heartbeat("writing the report");
  const std::string blend =
      arguments.blend ? fmt::format(" with --blend {}", *arguments.blend) : "";
  data::Report report(name_in_report(arguments.subject) + blend, name_in_report(arguments.against),
                      reader);
  for (const asr::EvaluatedSet& set : sets)
    report.add(set.evaluation, arguments.columns, std::ssize(set.skipped.lines()));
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

}  // namespace

int eval(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("eval needs a MANIFEST; see `shardvox eval --help`");
  const asr::EvaluationRequest request{arguments.files, arguments.columns, hotword_list(arguments),
                                       arguments.withhold_hotwords};
  asr::Recogniser model(arguments.subject, arguments.overrides, job);
  if (arguments.blend) model.blend_with_base(*arguments.blend);
  std::optional<asr::Recogniser> other;
  if (!arguments.against.empty()) {
    other.emplace(arguments.against, arguments.overrides, job, &model);
    warn_if_only_first_knows_language(model, *other);
  }
  OutputGate gate(arguments.overwrite);
  std::optional<EvalFiles> files;
  if (job.leads()) {
    gate.protect(asr::files_of(arguments.files, model.data().index.manifest));
    gate.protect({arguments.hotwords_file});
    gate.protect(model.files());
    if (other) gate.protect(other->files());
    files.emplace(gate, arguments);
  }
  asr::Journal journal(gate, arguments.hypotheses, job);
  const std::vector<asr::EvaluatedSet> sets =
      asr::evaluate(request, model, other ? &*other : nullptr, journal);
  if (!files) return 0;

  Json summaries = Json::array();
  for (const auto& [evaluation, skipped] : sets) {
    Json summary = evaluation.summary(arguments.columns);
    summary.update({{"skipped", skipped.lines()}, {"settings", model.settings()}});
    add_options(arguments, request, summary);
    for (const Json& line : skipped.lines())
      log::warn("not scored: {}", line.get<data::Problem>().message());
    for (const data::Scored& row : evaluation.rows) gate.protect({row.utterance.audio.path});
    summaries.push_back(std::move(summary));
    heartbeat();
  }
  // The files come first, since whoever reads the standard output may close it early.
  if (files->hypotheses) write_hypotheses(*files->hypotheses, sets);
  if (files->summary) write_summaries(*files->summary, summaries);
  if (files->report) write_report(*files->report, arguments, sets, model.transcriber().reader);
  journal.remove();
  print_summaries(summaries, arguments.json);
  return 0;
}

}  // namespace shardvox::cli
