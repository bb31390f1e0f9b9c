#include "data/manifests/readers/text_folder.h"

#include <unordered_map>
#include <unordered_set>

#include "data/manifests/folders.h"
#include "data/manifests/readers/timed_lines.h"
#include "data/manifests/sources.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/text_decoder.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::size_t kMostChoicesShown = 12;
constexpr std::array kUsualSuffixes{".txt", ".lab", ".normalized.txt"};

bool is_chapter_list(const fs::path& file) {
  return file.string().ends_with(".trans.txt");
}

/// AISHELL has transcript/ beside wav/, and a split is a folder in that.
fs::path shared_list_folder(const fs::path& folder) {
  for (const fs::path& wav : {folder / "wav", folder, folder.parent_path()}) {
    const fs::path lists = wav.parent_path() / "transcript";
    if (wav.filename() == "wav" && present(wav) && present(lists)) return lists;
  }
  return {};
}

/// What a recording and the files that go with it have in common.
std::string stem_of(const fs::path& audio) {
  return to_nfc(fs::path(audio).replace_extension().string());
}

/// Each text file that is named as a recording is, by that recording's stem and then by the rest of
/// its name in lower case.
using Companions = std::unordered_map<std::string, std::map<std::string, fs::path>>;

Companions find_companions(const fs::path& folder, const std::vector<fs::path>& recordings) {
  const std::set<fs::path> audio(recordings.begin(), recordings.end());
  std::unordered_set<std::string> stems;
  for (const fs::path& recording : recordings) stems.insert(stem_of(recording));
  Companions companions;
  for (const fs::path& file :
       files_in(folder, [&](const fs::path& each) { return !audio.contains(each); })) {
    const std::string name = to_nfc(file.string());
    std::size_t dot = name.rfind('.');
    while (dot != std::string::npos && dot > 0 && !stems.contains(name.substr(0, dot)))
      dot = name.rfind('.', dot - 1);
    if (dot != std::string::npos && dot > name.rfind('/'))
      companions[name.substr(0, dot)].emplace(lower_case(name.substr(dot)), file);
  }
  return companions;
}

/// The endings of the transcripts' names, in order of preference.
std::vector<std::string> choose_suffixes(const fs::path& folder, const Companions& companions,
                                         const std::string& wanted) {
  static const Regex holds_no_plain_words(
      R"(\.(json|xml|yaml|csv|tsv|srt|vtt|stm|ctm|rttm|textgrid|eaf|cue|phn|md5|npy|pt|png|jpg)$)");
  // Any other file may be a recorder's log or an editor's project.
  static const Regex names_a_transcript(
      R"(\.(txt|lab|text|trans|transcript|transcription|wrd|cleaned)$)");
  std::set<std::string> found;
  for (const auto& [stem, files] : companions) {
    for (const auto& [suffix, file] : files) found.insert(repair_utf8(suffix));
  }
  if (!wanted.empty()) {
    const std::string suffix = lower_case(wanted.starts_with('.') ? wanted : "." + wanted);
    if (!found.contains(suffix))
      throw InputError(
          "data.text_suffix: no recording in {} has a file that ends in {}, only in [{}]",
          folder.string(), wanted, list_some({found.begin(), found.end()}, kMostChoicesShown));
    return {suffix};
  }
  if (std::ranges::any_of(kUsualSuffixes, [&](const char* each) { return found.contains(each); }))
    return {kUsualSuffixes.begin(), kUsualSuffixes.end()};
  const auto is_annotation = [](const std::string& each) {
    return holds_no_plain_words.occurs_in(each);
  };
  if (!found.empty() && std::ranges::all_of(found, is_annotation))
    throw InputError(
        "{} has no text files that go with its audio, and those that end in {} are not read. Put "
        "the words in .txt files, or name the manifest itself",
        folder.string(), list_some({found.begin(), found.end()}, kMostChoicesShown));
  std::erase_if(found, is_annotation);
  if (found.size() > 1)
    throw InputError(
        "{}: the recordings have files that end in {}; say which holds the transcript with "
        "data.text_suffix",
        folder.string(), list_some({found.begin(), found.end()}, kMostChoicesShown));
  if (!found.empty() && !names_a_transcript.occurs_in(*found.begin()))
    throw InputError(
        "{0}: the recordings have no .txt or .lab files, but some that end in {1}; if those hold "
        "just the transcripts, set data.text_suffix={1}",
        folder.string(), *found.begin());
  return {found.begin(), found.end()};
}

/// LibriSpeech's and AISHELL's lists of transcripts.
std::vector<fs::path> lists_in(const fs::path& folder) {
  const fs::path shared = shared_list_folder(folder);
  if (shared.empty()) return files_in(folder, is_chapter_list);
  return files_in(shared, [](const fs::path& file) {
    return file.extension() == ".txt" || file.extension() == ".lab";
  });
}

class Transcripts {
 public:
  Transcripts(const fs::path& folder, const std::vector<fs::path>& recordings,
              const ManifestConfig& config)
      : lists_(lists_in(folder)),
        companions_(find_companions(folder, recordings)),
        has_shared_list_(!shared_list_folder(folder).empty()) {
    if (lists_.empty() || !config.text_suffix.empty()) {
      suffixes_ = choose_suffixes(folder, companions_, config.text_suffix);
    } else {
      suffixes_.assign(kUsualSuffixes.begin(), kUsualSuffixes.end());
    }
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> all = lists_;
    for (const auto& [stem, files] : companions_) {
      for (const std::string& suffix : suffixes_) {
        if (files.contains(suffix)) all.push_back(files.at(suffix));
      }
    }
    std::ranges::sort(all);
    return all;
  }

  void read_lists() {
    for (const fs::path& file : lists_) add_list(file);
  }

  bool has_shared_list() const { return has_shared_list_; }

  /// A companion's text is read later. Empty if the recording has no transcript.
  std::optional<ParsedUtterance> take(const fs::path& audio, ParseReport& report) {
    if (auto line = listed_.extract(to_nfc(audio.stem().string()))) {
      ParsedUtterance& utterance = line.mapped();
      utterance.audio.path = audio;
      // LibriSpeech's keys start with the speaker, and AISHELL has a folder for each.
      const bool is_chapter = is_chapter_list(utterance.file);
      utterance.speaker = is_chapter ? utterance.key.substr(0, utterance.key.find('-'))
                                     : audio.parent_path().filename().string();
      report.take(is_chapter ? "*.trans.txt" : "transcript/*", purpose_of(Role::text));
      return std::move(utterance);
    }
    const auto& files = companions_[stem_of(audio)];
    for (const std::string& suffix : suffixes_) {
      const auto companion = files.find(suffix);
      if (companion == files.end()) continue;
      report.take(fmt::format("*{}", suffix), purpose_of(Role::text));
      return ParsedUtterance{
          {.key = audio.filename(), .audio = {audio}, .file = companion->second}};
    }
    return std::nullopt;
  }

  /// The lines that no recording has taken.
  std::map<std::string, ParsedUtterance>& rest() { return listed_; }

 private:
  void add_list(const fs::path& file) {
    TextStream stream(file);
    while (const auto record = stream.line()) {
      std::string_view rest = record->text;
      ParsedUtterance line{
          {.key = std::string(take_key(rest)), .file = file, .line = record->line}};
      line.text = rest;
      line.keyed = true;
      line.has_text = true;
      line.has_spaced_chinese = !is_chapter_list(file);
      fill_or_note(line, [&] { require_utf8(record->text); });
      if (!listed_.emplace(to_nfc(line.key), line).second)
        throw InputError("{}: the key {:.80} is repeated; keep one", line.where(), line.key);
    }
  }

  std::vector<fs::path> lists_;
  Companions companions_;
  bool has_shared_list_;
  std::vector<std::string> suffixes_;
  std::map<std::string, ParsedUtterance> listed_;  ///< by key
};

std::string read_companion(const fs::path& file) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(file, error);
  if (error) throw InputError("it cannot be read: {}", error.message());
  if (bytes > kMaxRecordBytes) throw InputError("it is longer than 1 MiB");
  return read_text(file);
}

/// The recording with its companion's text, or the segments that this lists.
std::vector<ParsedUtterance> with_text(ParsedUtterance whole, bool takes_times,
                                       ParseReport& report) {
  TimedText timed;
  fill_or_note(whole, [&] {
    if (whole.has_text) return;
    const std::string content = read_companion(whole.file);
    whole.text = tidy_spaces(content);
    whole.has_text = true;
    if (takes_times) timed = read_timed_lines(content);
  });
  const ParseReport::Warning in_this_file{.where = whole.where(), .tolerated_share = 1};
  if (timed.may_have_times)
    report.warn(
        "the numbers that start a line are taken as words. If they are times, write them as "
        "seconds between tabs",
        in_this_file);
  if (timed.lines.empty()) return {whole};
  report.conversions.insert("the times that start lines are not words");
  std::vector<ParsedUtterance> segments;
  bool loses_words = false;
  for (const TimedLine& line : timed.lines) {
    const bool marks_a_point = line.end == line.start;
    loses_words = loses_words || (marks_a_point && !line.text.empty());
    if (marks_a_point) continue;
    ParsedUtterance& segment = segments.emplace_back(whole);
    segment.text = line.text;
    if (line.end < 0) continue;
    segment.key = fmt::format("{}@{}", whole.key, line.start);
    segment.line = line.line;
    fill_or_note(segment, [&] { set_segment(segment, line.start, line.end); });
  }
  if (loses_words && !segments.empty())
    report.warn("a label marks a point in time, so its words are left out", in_this_file);
  if (!segments.empty()) return segments;
  whole.problem = "its labels mark points in time, and a segment needs a start and an end";
  return {whole};
}

}  // namespace

std::vector<fs::path> transcript_files_of(const fs::path& folder, const ManifestConfig& config) {
  return Transcripts(folder, recordings_in(folder), config).files();
}

ChunkReader read_text_folder(const fs::path& folder, const ManifestConfig& config) {
  const std::vector<fs::path> recordings = recordings_in(folder);
  Transcripts transcripts(folder, recordings, config);
  transcripts.read_lists();
  ParseReport found{.formats = {"a folder of audio and text files"}};
  std::vector<ParsedUtterance> utterances;
  bool any_has_text = false;
  for (const fs::path& audio : recordings) {
    if (std::optional<ParsedUtterance> utterance = transcripts.take(audio, found)) {
      utterances.push_back(std::move(*utterance));
      any_has_text = true;
    } else if (transcripts.has_shared_list()) {
      // AISHELL is published so, and its recipes leave these out.
      found.warn("a recording is not in the list of transcripts, and is left out",
                 {.where = audio, .tolerated_share = 1});
    } else {
      utterances.push_back({{.audio = {audio}, .file = audio, .problem = "it has no transcript"}});
    }
  }
  if (!any_has_text)
    throw InputError(
        "{} has no wav.scp or metadata.csv, no shards, and no text files that go with its audio; "
        "name the manifest itself",
        folder.string());
  require_one_split(folder, recordings);
  for (auto& [key, line] : transcripts.rest()) {
    line.problem = fmt::format("{:.80} has a transcript and no audio", key);
    if (!transcripts.has_shared_list()) utterances.push_back(std::move(line));
  }
  ChunkReader wholes =
      read_in_chunks(std::move(utterances), std::move(found), [](ParsedUtterance&) {});
  return [wholes = std::move(wholes), takes_times = !config.trust_manifest]() -> Chunk {
    Chunk chunk = wholes();
    if (!chunk) return {};
    return [chunk = std::move(chunk), takes_times](ParseReport& report) {
      std::vector<ParsedUtterance> all;
      for (ParsedUtterance& whole : chunk(report))
        std::ranges::move(with_text(std::move(whole), takes_times, report),
                          std::back_inserter(all));
      return all;
    };
  };
}

}  // namespace shardvox::data
