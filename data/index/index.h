#pragma once

#include "data/identity/speech_span.h"
#include "data/index/index_format.h"
#include "data/manifests/reader.h"
#include "engine/base/files/cache.h"
#include "engine/base/files/pooled_file.h"

namespace shardvox::data {

/// How manifests are read and indexed.
struct IndexConfig {
  ManifestConfig manifest;
  fs::path folder;
  std::optional<bool> trust_durations;
  bool decode = false;    ///< read all the audio, not only its headers
  bool identify = false;  ///< know each recording by its content, even if its duration is trusted
  bool rebuild = false;
  bool salvages = false;               ///< as AudioReader::salvages
  bool has_impulse_responses = false;  ///< of which `decode` reads only the start

  void describe(Settings& settings);
  fs::path root() const { return folder.empty() ? private_cache_folder("index") : folder; }
  AudioReader audio_reader() const;
  /// The config for recordings such as noise, to which the keys for speech do not apply.
  IndexConfig for_audio_alone() const;
};

/// A complete index's files, mapped. Any thread may use it.
class Index {
 public:
  /// Throws InputError if the files do not have the sizes that `state` says.
  Index(const fs::path& folder, std::string manifest, const IndexState& state);

  /// Builds the index of a manifest unless it is up to date, or waits for the process that does.
  static std::shared_ptr<const Index> open(const fs::path& manifest, const IndexConfig& config);

  const std::string& manifest() const { return manifest_; }
  const IndexTotals& totals() const { return totals_; }
  std::span<const IndexEntry> entries() const {
    return {entries_.get(), static_cast<std::size_t>(totals_.utterances)};
  }
  Utterance at(std::size_t index) const;
  /// A span for each entry. They are read at each call, since most jobs need them once or never.
  std::vector<SpeechSpan> spans() const;

 private:
  /// A checksum that changes with most audio files of a small corpus, with a sample of a large
  /// one's, and with those that had problems, so that mending one counts.
  std::string audio_checksum(const AudioReader& reader) const;
  std::uint64_t entries_checksum() const;
  /// Null unless `state` is complete, and still describes the audio and the index's own files.
  static std::shared_ptr<const Index> open_if_current(const fs::path& folder,
                                                      const fs::path& manifest,
                                                      const IndexState& state,
                                                      const IndexConfig& config);
  [[noreturn]] void refuse() const;

  std::string manifest_;
  IndexTotals totals_;
  std::uint64_t spans_checksum_;
  PooledFile records_;
  std::shared_ptr<const IndexEntry> entries_;
};

}  // namespace shardvox::data
