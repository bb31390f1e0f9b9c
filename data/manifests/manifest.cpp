#include "data/manifests/manifest.h"

#include <algorithm>

#include "data/manifests/folders.h"
#include "data/manifests/language_prefix.h"
#include "data/manifests/markup.h"
#include "data/manifests/readers/kaldi.h"
#include "data/manifests/readers/kaldi_archive.h"
#include "data/manifests/readers/open_reader.h"
#include "data/manifests/readers/text_folder.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::size_t kPathsTried = 100;

bool looks_like_a_file(std::string_view text) {
  constexpr auto kTextSuffixes = std::to_array<std::string_view>(
      {"txt", "lab", "trn", "json", "srt", "vtt", "stm", "textgrid"});
  static const Regex word_or_path(R"(^(\S+|.*/.*)$)");
  const std::size_t dot = text.rfind('.');
  if (dot == std::string_view::npos) return false;
  const std::string suffix = lower_case(text.substr(dot + 1));
  return (is_audio_suffix(suffix) || std::ranges::count(kTextSuffixes, suffix) > 0) &&
         word_or_path.occurs_in(text.substr(0, dot));
}

/// Someone may also dictate a file's name, so one that is not clearly the recording's own counts
/// only if most transcripts are so.
void check_text_is_no_path(const Utterance& utterance, const fs::path& base, ParseReport& report) {
  constexpr double kToleratedShare = 0.5;
  constexpr const char* kCause =
      "the transcript is a file's path. Put the words in the manifest, or give the folder if each "
      "text file lies beside its audio";
  const std::string text(trim(utterance.text));
  const bool has_known_suffix = looks_like_a_file(text);
  if (!has_known_suffix && (text.find(' ') != std::string::npos || text.ends_with('.'))) return;
  const fs::path named = portable(text);
  const fs::path audio = utterance.audio.path;
  const bool is_named_as_audio = named.has_extension() && named.stem() == audio.stem();
  if (!has_known_suffix && !is_named_as_audio) return;
  const bool is_clearly_a_path =
      is_named_as_audio || present(base / named) || present(audio.parent_path() / named);
  report.warn(
      is_clearly_a_path ? kCause : std::string(kCause) + ", unless it was dictated",
      {.where = utterance.where(), .tolerated_share = is_clearly_a_path ? 0 : kToleratedShare});
}

/// In read speech, the prompt is often the sentence that the speaker was shown.
void check_prompt_is_no_transcript(const Utterance& utterance, ParseReport& report) {
  constexpr double kToleratedShare = 0.05;  // a speaker may repeat the last words
  if (utterance.prompt.empty() || plain_words(utterance.prompt) != plain_words(utterance.text))
    return;
  report.warn(
      "the prompt is the transcript, so the model would be given the answer. List its column in "
      "data.ignore_columns",
      {.where = utterance.where(), .tolerated_share = kToleratedShare});
}

/// AISHELL's transcripts are cut into words for a lexicon, and Chinese is not written so.
void join_chinese_words(ParsedUtterance& utterance, ParseReport& report) {
  constexpr std::string_view kStartOfAishellKeys = "BAC009";
  if (!utterance.has_spaced_chinese && !utterance.key.starts_with(kStartOfAishellKeys)) return;
  static const Cleanup join{.steps = {"chinese_spaces"}};
  std::string joined = join(utterance.text);
  if (joined.size() == tidy_spaces(utterance.text).size()) return;
  utterance.text = std::move(joined);
  report.conversions.insert("AISHELL's spaces between words are removed");
}

void complete_text(ParsedUtterance& utterance, const ManifestConfig& config, const fs::path& base,
                   ParseReport& report) {
  take_language_prefix(utterance);
  if (!config.audio_only) check_text_is_no_path(utterance, base, report);
  if (!config.trust_manifest) join_chinese_words(utterance, report);
  if (!config.trust_manifest) remove_markup(utterance, report);
  if (config.audio_only) utterance.is_excluded = false;
  if (utterance.is_excluded) return;
  check_prompt_is_no_transcript(utterance, report);
  utterance.text = config.cleanup(trim(utterance.text), utterance.language.name());
  const auto visible = [](char letter) { return letter > ' ' && letter < '\x7F'; };
  if (std::ranges::any_of(utterance.text, visible) || !tidy_spaces(utterance.text).empty()) return;
  utterance.text.clear();
  // A text that is absent may be under another key, so it never counts as no speech.
  if (config.audio_only || (config.allow_empty && utterance.has_text)) return;
  if (!utterance.has_text)
    throw InputError(
        "the transcript is missing; give one, or name its column or key with data.text_column");
  throw InputError(
      "the transcript is missing or empty; give one, or remove the utterance. For audio with no "
      "speech, give an empty one and set data.allow_empty=true");
}

void complete_audio(Utterance& utterance, const ManifestConfig& config, const fs::path& base) {
  AudioSource& audio = utterance.audio;
  if (utterance.key.empty())
    utterance.key = audio.start > 0 ? fmt::format("{}@{}", audio.path, audio.start) : audio.path;
  if (trim(audio.path).empty()) throw InputError("the audio's path is empty");
  if (audio.channel < 0) audio.channel = config.channel.value_or(-1);
  if (audio.command && !config.allow_commands)
    throw InputError(
        "the audio comes from the command `{:.200}`. If you trust this manifest, set "
        "data.allow_commands=true",
        audio.path);
  if (audio.command) return;
  if (is_url(audio.path))
    throw InputError("{:.200} is a URL; download the audio and give its path", audio.path);
  if (!audio.path.starts_with('/')) audio.path = base.string() + "/" + portable(audio.path);
  if (!is_ascii(audio.path)) audio.path = as_on_disk(audio.path);
  if (const auto entry = parse_archive_entry(audio.path); entry && !present(audio.path))
    place_in_archive({as_on_disk(entry->archive), entry->offset}, audio);
}

/// Whether a relative path, which may be an entry of a Kaldi archive, is there below `base`.
bool is_below(const fs::path& base, const std::string& name) {
  const std::optional<ArchiveEntry> entry = parse_archive_entry(name);
  return present(as_on_disk(base / name)) || (entry && present(as_on_disk(base / entry->archive)));
}

}  // namespace

std::vector<fs::path> expand_manifest(const fs::path& path, const ManifestConfig& config) {
  const fs::path own = manifest_in(as_on_disk(path), config);
  Source source = find_source(own, config);
  if (source.kind != Source::Kind::manifests) return {own};
  for (fs::path& each : source.files) each = manifest_in(each, config);
  return source.files;
}

std::vector<fs::path> manifest_files(const fs::path& path, const ManifestConfig& config) {
  Source source = find_source(path, config);
  if (source.kind == Source::Kind::kaldi) return kaldi_files(source.files.front(), config.columns);
  // A folder changes when a file in it comes or goes.
  if (source.kind == Source::Kind::audio && fs::is_directory(path)) return folders_in(path);
  if (source.kind == Source::Kind::text_folder) {
    source.files = transcript_files_of(path, config);
    std::ranges::copy(folders_in(path), std::back_inserter(source.files));
  }
  source.files.push_back(path);
  return source.files;
}

Manifest::Manifest(const fs::path& path, const ManifestConfig& config, const fs::path& cache)
    : config_(config) {
  const Source source = find_source(path, config);
  has_large_chunks_ = source.kind == Source::Kind::row_groups;
  reader_ = open_reader(source, config, cache);
  first_ = reader_();
  if (!first_) throw InputError("{} holds no utterances", path.string());
  const std::vector<fs::path> bases = bases_of(path, config_);
  base_ = bases.front();
  if (source.kind != Source::Kind::tars) find_base(bases);
}

/// One base serves the whole manifest, so that two folders' files are never mixed up.
void Manifest::find_base(const std::vector<fs::path>& bases) {
  std::size_t tried = 0;
  ParseReport unused;
  for (const ParsedUtterance& utterance : first_(unused)) {
    const std::string name = portable(utterance.audio.path);
    if (name.empty() || name.starts_with('/') || utterance.audio.command || is_url(name)) continue;
    const auto base =
        std::ranges::find_if(bases, [&](const fs::path& each) { return is_below(each, name); });
    base_found_ = base != bases.end();
    if (base_found_) base_ = *base;
    if (base_found_ || ++tried == kPathsTried) break;
  }
  if (!base_found_) tried_ = list_some({bases.begin(), bases.end()});
}

Chunk Manifest::next() {
  Chunk raw = first_ ? std::move(first_) : reader_();
  first_ = nullptr;
  if (!raw) return {};
  return
      [raw = std::move(raw), config = config_, base = base_, tried = tried_](ParseReport& report) {
        std::vector<ParsedUtterance> utterances = raw(report);
        for (ParsedUtterance& utterance : utterances) {
          fill_or_note(utterance, [&] {
            const std::string written = utterance.audio.path;
            const bool is_lost = !tried.empty() && !written.starts_with('/') &&
                                 !utterance.audio.command && !is_url(written) &&
                                 !is_below(base, portable(written));
            if (is_lost && utterance.key.empty()) utterance.key = written;
            if (is_lost)
              throw InputError("{} is in none of {}. Correct the path, or set data.audio_root",
                               written, tried);
            complete_audio(utterance, config, base);
            complete_text(utterance, config, base, report);
          });
        }
        return utterances;
      };
}

}  // namespace shardvox::data
