// An index is a cache, so its layout may change: kIndexVersion then makes old ones be built again.
#pragma once

#include "data/manifests/parse_report.h"
#include "data/manifests/utterance.h"
#include "engine/base/json.h"

namespace shardvox::data {

inline constexpr int kIndexVersion = 7;

/// What planning an epoch needs of an utterance. The file "entries" is an array of these.
struct IndexEntry {
  enum Flag : std::uint8_t {
    kProblem = 1,
    kRepeated = 2,
    kPacked = 4,
    kStartsShard = 8,
    kUnreadable = 16,
    kInRowGroup = 32,
    kSpeedCopy = 64,  ///< by its name
    kExcluded = 128
  };

  int64_t record_end;  ///< in the file "records"
  std::int32_t samples;
  std::uint16_t text_bytes;  ///< of the transcript and the prompt, or else the most that fits
  std::uint16_t flags;

  bool bad() const { return (flags & (kProblem | kRepeated)) != 0; }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Language, from_prefix, from_column)

/// Sums over the utterances indexed so far.
struct IndexTotals {
  int64_t utterances = 0;
  int64_t record_bytes = 0;
  int64_t mixed = 0;         ///< of several channels, with none chosen
  int64_t unmeasured = 0;    ///< whose duration is the manifest's word
  int64_t unidentified = 0;  ///< whose recording is known only by its path
  int64_t prompts = 0;
  int64_t instructions = 0;  ///< the prompts that are chats' requests
  int64_t hotwords = 0;
  int64_t systems = 0;
  int64_t moved_prompts = 0;
  std::map<int64_t, int64_t> rates;
  std::uint64_t checksum = 0;        ///< of keys, texts, lengths and order, but not of folders
  std::uint64_t audio_checksum = 0;  ///< of the measured recordings, and of stated languages
  ParseReport parse_report;
  std::set<Language> languages;  ///< up to kMostLanguages of them

  static constexpr std::size_t kMostLanguages = 500;

  void add_language(const Language& language) {
    if (languages.size() < kMostLanguages) languages.insert(language);
  }
  void add(const IndexTotals& later);
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(IndexTotals, utterances, record_bytes, mixed, unmeasured,
                                   unidentified, audio_checksum, prompts, hotwords, systems,
                                   moved_prompts, rates, checksum, parse_report, instructions,
                                   languages)

/// The file "index.json", which says how much of the others is complete.
struct IndexState {
  std::string source;          ///< a checksum of the manifest's files' sizes and times
  std::string audio;           ///< a checksum of a sample of the audio files' sizes and times
  std::uint64_t entries = 0;   ///< a checksum of the file "entries"
  std::uint64_t spans = 0;     ///< a checksum of the file "spans", of SpeechSpans
  std::string working_folder;  ///< if that mattered
  int64_t chunks = 0;
  bool complete = false;  ///< only then are `audio`, `entries` and `spans` set
  IndexTotals totals;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(IndexState, source, audio, entries, spans, working_folder,
                                   chunks, complete, totals)

/// `manifest` is left out where it is the utterance's file.
void append_record(const Utterance& utterance, const std::string& manifest, std::string& records);
/// Empty if the bytes are not a record.
std::optional<Utterance> parse_record(std::string_view bytes, const std::string& manifest);

}  // namespace shardvox::data
