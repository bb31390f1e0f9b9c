#include "tools/app/inference.h"
#include "tools/commands.h"

namespace shardvox::commands {

int eval(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.size() != 1)
    throw InputError("eval takes one MANIFEST, not {}; see `shardvox eval --help`",
                     arguments.files.size());
  const fs::path output =
      arguments.hypotheses.empty() ? fs::path() : fs::absolute(arguments.hypotheses);
  if (job.leads() && !output.empty() && !fs::is_directory(output.parent_path()))
    throw InputError("--hypotheses: there is no folder {}", output.parent_path().string());

  app::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  const asr::Corpus corpus = app::read_corpus("MANIFEST", {arguments.files.front()},
                                              recogniser.audio_root(), recogniser.llm(), job);
  const std::vector<asr::Hypothesis> hypotheses = recogniser.transcribe(corpus);
  if (!job.leads()) return 0;

  const asr::ErrorCounts counts = app::count_errors(corpus, hypotheses);
  if (arguments.json) {
    fmt::print("{}\n", dump_json({{"wer", counts.wer()},
                                  {"cer", counts.cer()},
                                  {"utterances", counts.utterances},
                                  {"words", counts.words},
                                  {"characters", counts.characters}}));
  } else {
    fmt::print("WER {:.2f}% ({} errors in {} words)  CER {:.2f}%  {} utterances\n",
               100 * counts.wer(), counts.word_errors, counts.words, 100 * counts.cer(),
               counts.utterances);
  }
  if (output.empty()) return 0;
  std::string lines;
  for (std::size_t i = 0; i < corpus.size(); ++i) {
    lines += dump_json({{"key", corpus[i].key},
                        {"reference", corpus[i].text},
                        {"hypothesis", hypotheses[i].text}}) +
             "\n";
  }
  File(output, File::Mode::create).write(lines);
  return 0;
}

}  // namespace shardvox::commands
