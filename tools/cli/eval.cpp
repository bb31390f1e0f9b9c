#include "engine/base/log.h"
#include "models/llm_asr/task/recogniser.h"
#include "models/llm_asr/task/scores.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

namespace {

void print(const data::ErrorCounts& counts, const Json& normalisation) {
  const data::Edits& words = counts.words;
  fmt::print("WER {:.2f}% ({} substitutions, {} deletions and {} insertions in {} words)\n",
             100 * words.rate(), words.substitutions, words.deletions, words.insertions,
             words.length);
  fmt::print("CER {:.2f}%  MER {:.2f}%  {} utterances  score.normalize = {}\n", 100 * counts.cer(),
             100 * counts.mixed.rate(), counts.utterances, dump_json(normalisation));
}

}  // namespace

int eval(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("eval takes one MANIFEST, not {}; see `shardvox eval --help`",
                     arguments.files.size());
  const fs::path output =
      arguments.hypotheses.empty() ? fs::path() : fs::absolute(arguments.hypotheses);
  if (job.leads() && !output.empty() && !fs::is_directory(output.parent_path()))
    throw InputError("--hypotheses: there is no folder {}", output.parent_path().string());

  asr::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  data::SkipList skipped(recogniser.data().max_bad_share);
  const asr::DataSet set =
      asr::open_set("MANIFEST", {{arguments.files.front()}}, recogniser.data().index, {},
                    recogniser.llm(), skipped, job);
  const asr::Scores scores(set, recogniser.transcriber(), skipped, recogniser.engine(),
                           recogniser.runtime());
  if (!job.leads()) return 0;

  Json result = scores.summary();
  result.update({{"skipped", skipped.lines()}, {"settings", recogniser.settings()}});
  for (const Json& line : skipped.lines())
    log::warn("not scored: {}", line.get<data::Problem>().message());
  if (arguments.json) {
    fmt::print("{}\n", dump_json(result));
  } else {
    print(scores.counts(), recogniser.settings().at("score.normalize"));
  }
  if (output.empty()) return 0;
  File(output, File::Mode::create).write(scores.lines());
  if (fs::is_regular_file(output))
    write_atomically(fs::path(output).replace_extension(".summary.json"),
                     dump_json(result, 2) + "\n");
  return 0;
}

}  // namespace shardvox::cli
