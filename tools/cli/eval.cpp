#include "engine/base/log.h"
#include "models/llm_asr/task/recogniser.h"
#include "models/llm_asr/task/scores.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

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

  const data::ErrorCounts& counts = scores.counts();
  Json result = asr::to_json(counts.words);
  result.update({{"wer", counts.words.rate()},
                 {"cer", counts.cer()},
                 {"mer", counts.mixed.rate()},
                 {"utterances", counts.utterances},
                 {"words", counts.words.length},
                 {"characters", counts.characters},
                 {"skipped", skipped.lines()},
                 {"settings", recogniser.settings()}});
  for (const Json& line : skipped.lines())
    log::warn("not scored: {}", line.get<data::Problem>().message());
  if (arguments.json) {
    fmt::print("{}\n", dump_json(result));
  } else {
    fmt::print(
        "WER {:.2f}% ({} substitutions, {} deletions and {} insertions in {} words)\nCER {:.2f}%  "
        "MER {:.2f}%  {} utterances  score.normalize = {}\n",
        100 * counts.words.rate(), counts.words.substitutions, counts.words.deletions,
        counts.words.insertions, counts.words.length, 100 * counts.cer(), 100 * counts.mixed.rate(),
        counts.utterances, dump_json(recogniser.settings().at("score.normalize")));
  }
  if (output.empty()) return 0;
  File(output, File::Mode::create).write(scores.lines());
  if (fs::is_regular_file(output))
    write_atomically(fs::path(output).replace_extension(".summary.json"),
                     dump_json(result, 2) + "\n");
  return 0;
}

}  // namespace shardvox::cli
