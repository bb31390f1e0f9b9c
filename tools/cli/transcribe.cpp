#include <ranges>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"
#include "tools/cli/commands.h"
#include "workflows/setup/data_sets.h"
#include "workflows/setup/output_files.h"
#include "workflows/transcribe/journal.h"
#include "workflows/transcribe/transcript_writers.h"

namespace shardvox::cli {
namespace {

constexpr int kBadInputStatus = 2;
constexpr int kSubtitleSeconds = 10;

/// Audio may have any other name, or none.
bool lists_recordings(const std::string& given) {
  constexpr auto kSuffixes = std::to_array<std::string_view>(
      {".jsonl", ".json", ".csv", ".tsv", ".scp", ".list", ".lst", ".txt", ".tar", ".tgz", ".gz",
       ".bz2", ".xz", ".zst", ".parquet", ".arrow"});
  if (is_url(given)) return false;
  return fs::is_directory(given) ||
         std::ranges::count(kSuffixes, lower_case(fs::path(given).extension().string())) > 0;
}

asr::TranscriptFormat format_of(const Arguments& arguments) {
  const std::map<std::string, asr::TranscriptFormat> by_name{
      {"text", asr::TranscriptFormat::text},       {"csv", asr::TranscriptFormat::csv},
      {"json", asr::TranscriptFormat::json_array}, {"jsonl", asr::TranscriptFormat::jsonl},
      {"srt", asr::TranscriptFormat::srt},         {"vtt", asr::TranscriptFormat::vtt}};
  if (arguments.json) return asr::TranscriptFormat::json;
  if (!arguments.format.empty()) return by_name.at(arguments.format);
  for (const auto& [name, format] : by_name) {
    if (lower_case(arguments.output).ends_with("." + name)) return format;
  }
  const bool names_are_known =
      arguments.output.empty() && std::ranges::none_of(arguments.files, lists_recordings);
  return names_are_known ? asr::TranscriptFormat::bare_text : asr::TranscriptFormat::text;
}

/// The utterances to transcribe. A bad one is reported at once, and the others go on.
class Inputs {
 public:
  Inputs(const Arguments& arguments, asr::Recogniser& recogniser)
      : config_(recogniser.data().index), job_(recogniser.runtime().job) {
    config_.manifest.audio_only = true;
    for (const std::string& given : arguments.files) {
      if (job_.leader_decides([&] { return lists_recordings(given); })) {
        add_listed(given);
      } else {
        add_file(given);
      }
    }
    make_keys_unique();
    for (data::Utterance& utterance : utterances_) {
      if (utterance.prompt.empty()) utterance.prompt = arguments.prompt;
    }
  }

  const std::vector<data::Utterance>& utterances() const { return utterances_; }
  /// Every file that is read.
  const std::vector<fs::path>& files() const { return files_; }
  std::size_t failures() const { return failures_; }

  void report(const data::Problem& problem) {
    failures_ += 1;
    if (job_.leads()) log::write(log::Level::error, printable(problem.message()));
  }

  /// All ranks must call, and the leader's `find` says which fail, by their places, and why.
  void fail_some(const std::function<std::map<std::size_t, std::string>()>& find) {
    const Json found = Json::parse(job_.from_leader([&] { return dump_json(find()); }));
    std::set<std::string> reported;  // the segments of a recording share its problem
    for (const auto& [place, problem] : found.get<std::map<std::size_t, std::string>>()) {
      utterances_[place].problem = problem;
      if (reported.insert(problem).second) report({.reason = problem});
    }
  }

 private:
  /// Two manifests may share a key, and two Parquet files a name.
  void make_keys_unique() {
    const auto is_named_by_key = [](const data::Utterance& each) {
      return each.keyed || each.audio.in_row_group();
    };
    std::map<std::string, std::set<std::string>> files_by_key;
    for (const data::Utterance& each : utterances_ | std::views::filter(is_named_by_key))
      files_by_key[each.key].insert(each.file);
    std::set<std::string> taken;
    for (data::Utterance& each : utterances_ | std::views::filter(is_named_by_key)) {
      if (!each.keyed && files_by_key.at(each.key).size() > 1) each.key = each.where();
      while (!taken.insert(each.key).second) each.key += "'";
    }
  }

  void add_file(const std::string& file) {
    const data::ManifestConfig& config = config_.manifest;
    data::Utterance& utterance = utterances_.emplace_back(data::Utterance{
        .key = file,
        .audio = {.path = config.audio_root / file, .channel = config.channel.value_or(-1)}});
    heartbeat("reading the header of " + file);
    // The ranks share out the work by these lengths, so all must have the same.
    const Json measured = Json::parse(job_.from_leader([&] {
      data::fill_or_note(utterance, [&] {
        if (is_url(file)) throw InputError("{:.200} is a URL; download it first", file);
        utterance.samples = config_.audio_reader().measure(utterance.audio).samples;
      });
      return dump_json({{"samples", utterance.samples}, {"problem", utterance.problem}});
    }));
    utterance.samples = measured.at("samples");
    utterance.problem = measured.at("problem");
    if (!utterance.problem.empty()) report(data::Problem::of(utterance));
    files_.emplace_back(utterance.audio.path);
  }

  void add_listed(const std::string& given) {
    const data::Corpus corpus =
        asr::open_corpus(given, {{fs::absolute(given)}}, config_, /*limits=*/{}, job_);
    for (const data::Problem& problem : corpus.problems()) report(problem);
    std::ranges::copy(asr::files_of({given}, config_.manifest), std::back_inserter(files_));
    for (data::Utterance& utterance : corpus.all()) {
      if (!utterance.keyed && !utterance.audio.in_row_group()) utterance.key = utterance.audio.path;
      files_.emplace_back(utterance.audio.path);
      utterances_.push_back(std::move(utterance));
    }
  }

  data::IndexConfig config_;
  comm::Job& job_;
  std::vector<data::Utterance> utterances_;
  std::vector<fs::path> files_;
  std::size_t failures_ = 0;
};

void check_prompt_options(const Arguments& arguments, const asr::Prompt& prompt) {
  for (const auto& [field, value] :
       {std::pair{"prompt", arguments.prompt}, {"hotwords", arguments.hotwords}}) {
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

}  // namespace

int transcribe(const Arguments& arguments, comm::Job& job) {
  if (arguments.files.empty())
    throw InputError("transcribe needs an AUDIO file; see `shardvox transcribe --help`");
  const asr::TranscriptFormat format = format_of(arguments);
  asr::Recogniser recogniser(arguments.subject, overrides_for(format, arguments.overrides), job);
  check_prompt_options(arguments, recogniser.llm().prompt());
  asr::Transcriber transcriber = recogniser.transcriber();
  transcriber.skips = true;
  transcriber.hotwords = arguments.hotwords;
  if (asr::is_subtitles(format) && recogniser.llm().prompt().timestamps() != nullptr)
    transcriber.config.timestamps = true;

  Inputs inputs(arguments, recogniser);
  const std::vector<data::Utterance>& utterances = inputs.utterances();
  const auto is_bad = [](const data::Utterance& each) { return !each.problem.empty(); };
  if (std::ranges::all_of(utterances, is_bad)) return kBadInputStatus;
  OutputGate gate(arguments.overwrite);
  gate.protect(inputs.files());
  gate.protect(recogniser.files());
  inputs.fail_some(
      [&] { return asr::unwritable_utterances(format, arguments.output, gate, utterances); });
  if (std::ranges::all_of(utterances, is_bad)) return kBadInputStatus;
  asr::TranscriptWriter write;
  if (job.leads()) write = asr::transcript_writer(format, arguments.output, gate, utterances);

  asr::Journal journal(gate, arguments.output, job);
  journal.transcribe(recogniser, transcriber, utterances,
                     [&](std::size_t place, asr::Hypothesis heard) {
                       const data::Utterance& utterance = utterances[place];
                       if (!heard.problem.empty() && !is_bad(utterance))
                         inputs.report({utterance.key, utterance.where(), heard.problem});
                       write(place, std::move(heard));
                     });
  // After a failure the journal stays, so that the same command tries only what is missing.
  if (job.leader_decides([&] { return inputs.failures() > 0; })) {
    log::warn("{} of the inputs could not be transcribed; see above", inputs.failures());
    return kBadInputStatus;
  }
  journal.remove();
  return 0;
}

}  // namespace shardvox::cli
