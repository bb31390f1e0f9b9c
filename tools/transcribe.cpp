#include "tools/app/inference.h"
#include "tools/commands.h"

namespace shardvox::commands {

int transcribe(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("transcribe needs an AUDIO file; see `shardvox transcribe --help`");
  app::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  asr::Corpus corpus;
  for (const std::string& file : arguments.files)
    corpus.push_back({.key = file, .audio = recogniser.audio_root() / file});
  app::measure(corpus, recogniser.llm(), job);
  for (const asr::Hypothesis& hypothesis : recogniser.transcribe(corpus)) {
    if (job.leads()) fmt::print("{}\n", hypothesis.text);
  }
  return 0;
}

}  // namespace shardvox::commands
