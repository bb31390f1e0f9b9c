#include "data/manifests/readers/kaldi.h"

#include <map>
#include <unordered_map>

#include "engine/base/json.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::string_view kRecordingList = "wav.scp";

struct Line {
  std::string key;
  std::string value;
  int64_t number;
};

/// Removes the first word of `rest`, and returns it.
std::string_view take_word(std::string_view& rest) {
  rest = trim(rest);
  const std::string_view word = rest.substr(0, rest.find_first_of(" \t"));
  rest = trim(rest.substr(word.size()));
  return word;
}

/// A file of keys and values. Lines are read only as far as a key needs, so files that are in one
/// order, as Kaldi's are, join in constant memory.
class KeyedFile {
 public:
  explicit KeyedFile(const fs::path& path, Repeats repeats = Repeats::refused)
      : stream_(path), repeats_(repeats) {}

  const std::string& name() const { return stream_.name(); }

  std::optional<Line> next() {
    const auto record = stream_.line();
    if (!record) return std::nullopt;
    std::string_view rest = record->text;
    const std::string key(take_key(rest));
    return Line{key, std::string(rest), record->line};
  }

  const Line* find(const std::string& key) {
    while (!held_.contains(key) && hold_next()) {
    }
    return held_.contains(key) ? &held_.at(key) : nullptr;
  }

  void forget(const std::string& key) { held_.erase(key); }

  /// Reads to the end, and gives the lines that were never forgotten, in order.
  std::map<int64_t, Line> rest() {
    while (hold_next()) {
    }
    std::map<int64_t, Line> lines;
    for (const auto& [key, line] : held_) lines.emplace(line.number, line);
    return lines;
  }

 private:
  bool hold_next() {
    const std::optional<Line> line = next();
    if (!line) return false;
    if (repeats_ == Repeats::last_wins) held_.erase(line->key);
    if (const auto [first, added] = held_.emplace(line->key, *line); !added)
      throw InputError("{}:{}: the key {:.80} is repeated from line {}; keep one", name(),
                       line->number, line->key, first->second.number);
    return true;
  }

  TextStream stream_;
  Repeats repeats_;
  std::unordered_map<std::string, Line> held_;
};

/// The utt2* or spk2* file of a column, which is named with or without that start. Empty for none.
fs::path column_file(const fs::path& folder, const std::string& column) {
  for (const std::string& name : {column, "utt2" + column, "spk2" + column}) {
    const bool is_map = name.starts_with("utt2") || name.starts_with("spk2");
    std::error_code error;
    if (is_map && fs::is_regular_file(folder / name, error)) return folder / name;
  }
  return {};
}

/// The file that goes with a list of recordings: `segments` for wav.scp, train_segments for
/// train_wav.scp.
fs::path beside(const fs::path& recordings, const std::string& name) {
  const std::string own = recordings.filename();
  return recordings.parent_path() / (own.substr(0, own.size() - kRecordingList.size()) + name);
}

fs::path texts_beside(const fs::path& recordings) {
  const fs::path kaldis = beside(recordings, "text");
  const fs::path funasrs = beside(recordings, "text.txt");
  return !present(kaldis) && present(funasrs) ? funasrs : kaldis;
}

/// A file such as utt2lang or spk2gender.
struct Column {
  std::string name;
  bool by_speaker;
  std::unique_ptr<KeyedFile> file;
};

class Folder {
 public:
  Folder(const fs::path& recordings, const ManifestConfig& config) : recordings_(recordings) {
    if (!config.audio_only) texts_.emplace(texts_beside(recordings));
    for (const std::string& name : config.columns) {
      const fs::path file = column_file(recordings.parent_path(), name);
      if (file.empty()) continue;
      columns_.push_back({name, file.filename().string().starts_with("spk2"),
                          std::make_unique<KeyedFile>(file, Repeats::last_wins)});
    }
    if (const fs::path segments = beside(recordings, "segments"); present(segments)) {
      segments_.emplace(segments);
      recordings_.rest();  // a repeated recording would be ambiguous
    } else if (const fs::path durations = beside(recordings, "utt2dur"); present(durations)) {
      durations_.emplace(durations);
    }
    if (const fs::path speakers = beside(recordings, "utt2spk"); present(speakers))
      speakers_.emplace(speakers, Repeats::last_wins);
  }

  ParseReport report() const {
    ParseReport found{.formats = {"Kaldi's lists"}};
    const auto take = [&](const KeyedFile& file, std::string_view purpose) {
      found.take(fs::path(file.name()).filename(), purpose);
    };
    take(recordings_, purpose_of(Role::audio));
    if (texts_) take(*texts_, purpose_of(Role::text));
    if (segments_) take(*segments_, "list of segments");
    if (durations_) take(*durations_, purpose_of(Role::duration));
    if (speakers_) take(*speakers_, purpose_of(Role::speaker));
    return found;
  }

  std::vector<ParsedUtterance> read_some() {
    std::vector<ParsedUtterance> utterances;
    KeyedFile& leader = segments_ ? *segments_ : recordings_;
    while (!ended_ && utterances.size() < kChunkRecords) {
      if (const std::optional<Line> line = leader.next()) {
        utterances.push_back(join(*line, leader.name()));
        continue;
      }
      ended_ = true;
      if (!texts_) break;
      for (const auto& [number, line] : texts_->rest()) {
        utterances.push_back(
            {{.key = line.key,
              .file = texts_->name(),
              .line = number,
              .problem = fmt::format("the key {:.80} is repeated, or {} does not have it", line.key,
                                     leader.name())}});
      }
    }
    return utterances;
  }

 private:
  ParsedUtterance join(const Line& line, const std::string& file) {
    ParsedUtterance utterance{{.key = line.key, .file = file, .line = line.number, .keyed = true}};
    const Line* text = texts_ ? texts_->find(line.key) : nullptr;
    const Line* duration = durations_ ? durations_->find(line.key) : nullptr;
    if (const Line* speaker = speakers_ ? speakers_->find(line.key) : nullptr)
      utterance.speaker = speaker->value;
    for (const Column& column : columns_) {
      const Line* value = column.file->find(column.by_speaker ? utterance.speaker : line.key);
      utterance.columns[column.name] = value == nullptr ? "" : value->value;
    }
    fill_or_note(utterance, [&] {
      require_utf8(line.key + line.value);
      std::string_view source =
          segments_ ? std::string_view(place_segment(line.value, utterance)) : line.value;
      utterance.audio.command = source.ends_with('|');
      utterance.audio.path =
          trim(source.substr(0, source.size() - (utterance.audio.command ? 1 : 0)));
      if (duration != nullptr)
        set_stated_seconds(utterance, parse_number(duration->value, "utt2dur's duration"));
      if (!texts_) return;
      if (text == nullptr) throw InputError("{} has no transcript in {}", line.key, texts_->name());
      if (text->value.empty() || valid_utf8_length(text->value) < text->value.size())
        std::tie(utterance.file, utterance.line) = std::pair{texts_->name(), text->number};
      require_utf8(text->value);
      utterance.text = text->value;
      utterance.has_text = true;
    });
    if (texts_) texts_->forget(line.key);
    if (durations_) durations_->forget(line.key);
    if (speakers_) speakers_->forget(line.key);
    return utterance;
  }

  /// Returns its recording's entry.
  const std::string& place_segment(std::string_view rest, Utterance& utterance) {
    const std::string recording(take_word(rest));
    const double start = parse_number(take_word(rest), "the segment's start");
    set_segment(utterance, start, parse_number(take_word(rest), "the segment's end"));
    if (!rest.empty()) set_channel(utterance, parse_number(rest, "the segment's channel"));
    const Line* entry = recordings_.find(recording);
    if (entry == nullptr)
      throw InputError("the recording {:.80} is not in {}", recording, recordings_.name());
    return entry->value;
  }

  KeyedFile recordings_;
  std::optional<KeyedFile> texts_;
  std::optional<KeyedFile> segments_;
  std::optional<KeyedFile> durations_;
  std::optional<KeyedFile> speakers_;
  std::vector<Column> columns_;
  bool ended_ = false;
};

}  // namespace

bool is_recording_list(const fs::path& file) {
  return file.string().ends_with(kRecordingList);
}

ChunkReader read_kaldi(const fs::path& recordings, const ManifestConfig& config) {
  return [files = std::make_shared<Folder>(recordings, config)]() -> Chunk {
    std::vector<ParsedUtterance> utterances = files->read_some();
    if (utterances.empty()) return {};
    return [utterances = std::move(utterances), found = files->report()](ParseReport& report) {
      report.add(found);
      return utterances;
    };
  };
}

std::vector<fs::path> kaldi_files(const fs::path& recordings,
                                  const std::vector<std::string>& columns) {
  std::vector files{recordings, texts_beside(recordings)};
  for (const char* name : {"segments", "utt2dur", "utt2spk"})
    files.push_back(beside(recordings, name));
  for (const std::string& column : columns)
    files.push_back(column_file(recordings.parent_path(), column));
  return files;
}

}  // namespace shardvox::data
