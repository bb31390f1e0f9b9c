#include "data/manifests/readers/text_folder.h"

#include <unordered_map>

#include "data/manifests/folders.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/text_decoder.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::array kCompanionSuffixes{".txt", ".lab", ".normalized.txt"};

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

class Transcripts {
 public:
  explicit Transcripts(const fs::path& folder) {
    const fs::path shared = shared_list_folder(folder);
    has_shared_list_ = !shared.empty();
    for (const fs::path& file : transcript_files_of(folder)) {
      if (is_chapter_list(file) || file.parent_path() == shared) {
        add_list(file);
      } else {
        companions_.emplace(to_nfc(file.string()), file);
      }
    }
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
    for (const char* suffix : kCompanionSuffixes) {
      const auto companion =
          companions_.find(to_nfc(fs::path(audio).replace_extension(suffix).string()));
      if (companion == companions_.end()) continue;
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

  std::map<std::string, ParsedUtterance> listed_;         ///< by key
  std::unordered_map<std::string, fs::path> companions_;  ///< by path
  bool has_shared_list_ = false;
};

void read_companion(ParsedUtterance& utterance) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(utterance.file, error);
  if (error) throw InputError("it cannot be read: {}", error.message());
  if (bytes > kMaxRecordBytes) throw InputError("it is longer than 1 MiB");
  utterance.text = tidy_spaces(read_text(utterance.file));
  utterance.has_text = true;
}

}  // namespace

std::vector<fs::path> transcript_files_of(const fs::path& folder) {
  const auto holds_text = [](const fs::path& file) {
    return file.extension() == ".txt" || file.extension() == ".lab";
  };
  std::vector<fs::path> files = files_in(folder, holds_text);
  const fs::path shared = shared_list_folder(folder);
  if (!shared.empty() && shared.parent_path() != folder)
    std::ranges::copy(files_in(shared, holds_text), std::back_inserter(files));
  return files;
}

ChunkReader read_text_folder(const fs::path& folder) {
  const std::vector<fs::path> recordings = files_in(folder, has_audio_name);
  Transcripts transcripts(folder);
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
  return read_in_chunks(std::move(utterances), std::move(found), [](ParsedUtterance& utterance) {
    if (!utterance.has_text) read_companion(utterance);
  });
}

}  // namespace shardvox::data
