#include <ranges>

#include "data/manifests/sources.h"
#include "engine/base/log.h"
#include "engine/base/text/printable.h"
#include "tools/cli/options.h"
#include "workflows/setup/output_files.h"
#include "workflows/transcribe/inputs.h"
#include "workflows/transcribe/journal.h"
#include "workflows/transcribe/transcript_writers.h"

namespace shardvox::cli {
namespace {

struct TranscribeOptions {
  std::string model;
  FileOperands operands;
  bool json = false;
  std::string format;
  bool overwrite = false;
  std::string output;
  std::string prompt;
  std::string hotwords;

  void add_to(CLI::App& command) {
    add_model(command, model);
    // The job goes on after a bad recording, so a URL is reported as one.
    operands.add_to(command, "AUDIO",
                    "Audio files, folders of them, or manifests with or without text",
                    /*takes_urls=*/true);
    CLI::Option* as_json = add_json(command, json);
    command
        .add_option("--format", format,
                    "With names, times and confidence. `jsonl` is a manifest to train on. By "
                    "default as the suffix of --output")
        ->check(CLI::IsMember({"text", "csv", "json", "jsonl", "srt", "vtt"}))
        ->excludes(as_json);
    add_overwrite(command, overwrite);
    add_output(command, "--output", output,
               "A file, or for the subtitles of several recordings a folder. An interrupted "
               "job then goes on where it was")
        ->excludes(as_json);
    command.add_option("--prompt", prompt, "For the {prompt} of the model's prompt");
    command.add_option("--hotwords", hotwords,
                       "For the {hotwords} of the model's prompt, joined by commas");
  }
};

constexpr int kBadInputStatus = 2;
constexpr int kSubtitleSeconds = 10;

asr::TranscriptFormat format_of(const TranscribeOptions& options) {
  const std::map<std::string, asr::TranscriptFormat> by_name{
      {"text", asr::TranscriptFormat::text},       {"csv", asr::TranscriptFormat::csv},
      {"json", asr::TranscriptFormat::json_array}, {"jsonl", asr::TranscriptFormat::jsonl},
      {"srt", asr::TranscriptFormat::srt},         {"vtt", asr::TranscriptFormat::vtt}};
  if (options.json) return asr::TranscriptFormat::json;
  if (!options.format.empty()) return by_name.at(options.format);
  for (const auto& [name, format] : by_name) {
    if (lower_case(options.output).ends_with("." + name)) return format;
  }
  const bool names_are_known =
      options.output.empty() && std::ranges::none_of(options.operands.files, data::is_manifest);
  return names_are_known ? asr::TranscriptFormat::bare_text : asr::TranscriptFormat::text;
}

void check_prompt_options(const TranscribeOptions& options, const asr::Prompt& prompt) {
  for (const auto& [field, value] :
       {std::pair{"prompt", options.prompt}, {"hotwords", options.hotwords}}) {
    if (!value.empty() && !prompt.has_place_for(field))
      throw InputError("--{0} would have no effect, since model.prompt has no {{{0}}}", field);
  }
}

/// Subtitles need short pieces, which a model cuts itself if it writes timestamps.
std::vector<std::string> overrides_for(asr::TranscriptFormat format,
                                       std::vector<std::string> overrides) {
  if (asr::is_subtitles(format))
    overrides.insert(overrides.begin(), fmt::format("decode.piece_seconds={}", kSubtitleSeconds));
  return overrides;
}

int run_transcribe(const TranscribeOptions& options, comm::Job& job) {
  const asr::TranscriptFormat format = format_of(options);
  asr::Recogniser recogniser(options.model, overrides_for(format, options.operands.overrides), job);
  check_prompt_options(options, recogniser.llm().prompt());
  asr::Transcriber transcriber = recogniser.transcriber();
  transcriber.skips = true;
  transcriber.reader.salvages = true;
  transcriber.hotwords = options.hotwords;
  if (asr::is_subtitles(format)) recogniser.llm().long_form().ask_for_subtitles(transcriber.config);

  asr::TranscriptionInputs inputs(options.operands.files, options.prompt, recogniser);
  const std::vector<data::Utterance>& utterances = inputs.utterances();
  if (inputs.all_failed()) return kBadInputStatus;
  OutputGate gate(options.overwrite);
  gate.protect(inputs.files());
  gate.protect(recogniser.files());
  inputs.fail_some(
      [&] { return asr::unwritable_utterances(format, options.output, gate, utterances); });
  if (inputs.all_failed()) return kBadInputStatus;
  asr::TranscriptWriter write;
  if (job.leads()) write = asr::transcript_writer(format, options.output, gate, utterances);

  asr::Journal journal(gate, options.output, job);
  journal.transcribe(recogniser, transcriber, utterances,
                     [&](std::size_t index, asr::Hypothesis hypothesis) {
                       const data::Utterance& utterance = utterances[index];
                       if (!hypothesis.problem.empty() && utterance.problem.empty())
                         inputs.report({utterance.key, utterance.where(), hypothesis.problem});
                       write(index, std::move(hypothesis));
                     });
  // After a failure the journal stays, so that the same command tries only what is missing.
  if (job.leader_decides([&] { return inputs.failures() > 0; })) {
    log::warn("{} of the inputs could not be transcribed; see above", inputs.failures());
    return kBadInputStatus;
  }
  journal.remove();
  return 0;
}

}  // namespace

Command add_transcribe(CLI::App& program) {
  return add_command(
      program,
      {"transcribe", "Write down the speech in files, folders or manifests",
       "shardvox transcribe runs/first/final talks/ --format srt --output subtitles/"},
      run_transcribe);
}

}  // namespace shardvox::cli
