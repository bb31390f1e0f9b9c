// What the readers of the manifest formats share. docs/data.md shows the formats.
#pragma once

#include <functional>
#include <set>

#include "data/manifests/columns.h"
#include "data/manifests/utterance.h"
#include "data/text/cleanup.h"
#include "engine/base/text/text_stream.h"

namespace shardvox::data {

/// How manifests are read.
struct ManifestConfig {
  fs::path audio_root;
  ColumnConfig roles;
  std::optional<int64_t> channel;
  bool allow_commands = false;
  bool allow_empty = false;
  bool trust_manifest = false;
  std::string text_suffix;
  Cleanup cleanup;
  // No settings, but the reader's purpose:
  bool audio_only = false;           ///< no transcripts are needed, so a folder of audio will do
  std::vector<std::string> columns;  ///< to keep with each utterance

  void describe(Settings& settings);
};

/// An utterance on its way from a reader to the index, with what is needed only on that way.
struct ParsedUtterance : Utterance {
  bool has_text = false;            ///< `text` was given, even if empty
  bool has_spaced_chinese = false;  ///< `text` is cut into words, as AISHELL's is
  bool times_are_samples = false;   ///< the audio's start and end are not in seconds yet
  bool prompt_moved = false;        ///< a chat had text after the audio
  std::string shard_id;             ///< the number of NeMo's tar
};

/// Some consecutive utterances, to be parsed on any thread. A record that is wrong becomes an
/// utterance with a `problem`. It notes in its argument how they were read.
using Chunk = std::function<std::vector<ParsedUtterance>(ParseReport&)>;
/// Gives a manifest's chunks in order, and then an empty one. It does only the splitting.
using ChunkReader = std::function<Chunk()>;

inline constexpr std::size_t kChunkRecords = 1024;

/// Calls `fill`, and makes an InputError the utterance's problem.
void fill_or_note(Utterance& utterance, const std::function<void()>& fill);

/// Whether there is such a file or folder. A path that cannot be looked at counts as absent.
bool present(const fs::path& path);
bool holds_json(TextStream& stream);
std::optional<double> to_number(std::string_view text);
/// Removes the key from the start of a line of Kaldi's `text`, and returns it. Chinese and Japanese
/// keyboards put a full-width space after it.
std::string_view take_key(std::string_view& line);

// The next six functions throw InputError.

void require_utf8(std::string_view text);
double parse_number(std::string_view text, std::string_view name);
/// A negative `end` is the recording's.
void set_segment(Utterance& utterance, double start, double end);
void set_stated_seconds(Utterance& utterance, double seconds);
void set_channel(Utterance& utterance, double channel);
void set_speed(AudioSource& audio, double speed);

/// Chunks of utterances that are all known, and that `finish` completes. `found` goes with the
/// first.
ChunkReader read_in_chunks(std::vector<ParsedUtterance> utterances, ParseReport found,
                           const std::function<void(ParsedUtterance&)>& finish);

/// Chunks of the records that `next` takes from the file `name`, until it gives none. A Record has
/// a `text` and a `line`.
template <class Record>
ChunkReader read_records(const std::string& name,
                         const std::function<std::optional<Record>()>& next,
                         std::function<void(const Record&, ParseReport&, ParsedUtterance&)> parse) {
  constexpr std::size_t kChunkBytes = 4 * kMaxRecordBytes;
  return [name, next, parse = std::move(parse), ended = false]() mutable -> Chunk {
    std::vector<Record> records;
    std::size_t bytes = 0;
    while (!ended && records.size() < kChunkRecords && bytes < kChunkBytes) {
      std::optional<Record> record = next();
      ended = !record;
      if (ended) break;
      bytes += record->text.size();
      records.push_back(std::move(*record));
    }
    if (records.empty()) return {};
    return [records = std::move(records), parse, name](ParseReport& report) {
      std::vector<ParsedUtterance> utterances;
      utterances.reserve(records.size());
      for (const Record& record : records) {
        ParsedUtterance& utterance =
            utterances.emplace_back(ParsedUtterance{{.file = name, .line = record.line}});
        fill_or_note(utterance, [&] {
          require_utf8(record.text);
          parse(record, report, utterance);
        });
      }
      return utterances;
    };
  };
}

}  // namespace shardvox::data
