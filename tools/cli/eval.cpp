#include "data/scoring/hotwords.h"
#include "data/scoring/report.h"
#include "engine/base/log.h"
#include "io/unicode.h"
#include "models/llm_asr/task/evaluate.h"
#include "tools/cli/commands.h"
#include "tools/cli/eval_text.h"
#include "tools/cli/output_file.h"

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

void check_outputs(const Arguments& arguments, const data::ManifestConfig& config) {
  std::vector<fs::path> inputs = files_of(arguments.files, config);
  inputs.emplace_back(arguments.hotwords_file);
  check_output_file("--hypotheses", arguments.hypotheses, inputs);
  check_output_file("--report", arguments.report, inputs);
  if (!arguments.report.empty() && arguments.report == arguments.hypotheses)
    throw InputError("--hypotheses and --report name one file; give each its own");
}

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

void write_hypotheses(const fs::path& output, const std::vector<asr::EvaluatedSet>& sets,
                      const Json& summaries) {
  File file(output, File::Mode::create);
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
  file.sync();  // a network file system reports a full disk only now
  if (!fs::is_regular_file(output)) return;
  write_atomically(fs::path(output).replace_extension(".summary.json"),
                   dump_json(sets.size() == 1 ? summaries.front() : summaries, 2) + "\n");
}

void write_report(const Arguments& arguments, const std::vector<asr::EvaluatedSet>& sets,
                  const data::AudioReader& reader, Activity& activity) {
  activity.set("writing the report");
  const std::string blend =
      arguments.blend ? fmt::format(" with --blend {}", *arguments.blend) : "";
  data::Report report(arguments.subject + blend, arguments.against, reader,
                      [&] { activity.tick(); });
  for (const asr::EvaluatedSet& set : sets)
    report.add(set.evaluation, arguments.columns, std::ssize(set.skipped.lines()));
  File file(arguments.report, File::Mode::create);
  file.write(report.html());
  file.sync();
}

}  // namespace

int eval(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("eval needs a MANIFEST; see `shardvox eval --help`");
  const asr::EvaluationRequest request{arguments.files, arguments.columns, hotword_list(arguments),
                                       arguments.withhold_hotwords};
  asr::Recogniser model(arguments.subject, arguments.overrides, job);
  if (job.leads()) check_outputs(arguments, model.data().index.manifest);
  if (arguments.blend) model.blend_with_base(*arguments.blend);
  std::optional<asr::Recogniser> other;
  if (!arguments.against.empty()) {
    other.emplace(arguments.against, arguments.overrides, job, &model);
    warn_if_only_first_knows_language(model, *other);
  }
  asr::Journal journal(arguments.hypotheses, job);
  const std::vector<asr::EvaluatedSet> sets =
      asr::evaluate(request, model, other ? &*other : nullptr, journal);
  if (!job.leads()) return 0;

  Json summaries = Json::array();
  for (const auto& [evaluation, skipped] : sets) {
    Json summary = evaluation.summary(arguments.columns);
    summary.update({{"skipped", skipped.lines()}, {"settings", model.settings()}});
    add_options(arguments, request, summary);
    for (const Json& line : skipped.lines())
      log::warn("not scored: {}", line.get<data::Problem>().message());
    if (arguments.json) {
      fmt::print("{}\n", dump_json(summary));
    } else {
      if (sets.size() > 1)
        fmt::print("{}{}\n", summaries.empty() ? "" : "\n", io::printable(evaluation.manifest));
      print_summary(summary);
    }
    summaries.push_back(std::move(summary));
    job.activity().tick();
  }
  if (!arguments.hypotheses.empty())
    write_hypotheses(fs::absolute(arguments.hypotheses), sets, summaries);
  if (!arguments.report.empty())
    write_report(arguments, sets, model.transcriber().reader, job.activity());
  journal.remove();
  return 0;
}

}  // namespace shardvox::cli
