#include "models/llm_asr/task/recogniser.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {

int transcribe(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("transcribe needs an AUDIO file; see `shardvox transcribe --help`");
  asr::Recogniser recogniser(arguments.subject, arguments.overrides, job);
  asr::Transcriber transcriber = recogniser.transcriber();
  transcriber.skips = false;
  const data::ManifestConfig& config = recogniser.data().index.manifest;
  std::vector<data::Utterance> utterances;
  for (const std::string& file : arguments.files) {
    data::Utterance& utterance = utterances.emplace_back(data::Utterance{
        .key = file,
        .audio = {.path = config.audio_root / file, .channel = config.channel.value_or(-1)},
        .prompt = arguments.prompt,
        .hotwords = arguments.hotwords});
    job.activity().set("reading the header of " + file);
    utterance.samples = transcriber.reader.measure(utterance.audio).samples;
  }
  for (const auto& [field, value] :
       {std::pair{"prompt", arguments.prompt}, {"hotwords", arguments.hotwords}}) {
    if (!value.empty() && !recogniser.llm().prompt().has_place_for(field))
      throw InputError("--{0} would have no effect, since model.prompt has no {{{0}}}", field);
  }
  const std::vector<asr::Hypothesis> hypotheses =
      transcriber(utterances, recogniser.engine(), recogniser.runtime());
  for (std::size_t i = 0; i < hypotheses.size() && job.leads(); ++i) {
    Json line = hypotheses[i];
    for (const char* field : {"problem", "confidence", "label_loss"}) line.erase(field);
    line["audio"] = arguments.files[i];
    fmt::print("{}\n", arguments.json ? dump_json(line) : hypotheses[i].text);
  }
  return 0;
}

}  // namespace shardvox::cli
