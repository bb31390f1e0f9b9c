#pragma once

#include <map>

#include "data/audio/audio_file.h"
#include "engine/base/error.h"

namespace shardvox::data {

/// What every kind of manifest gives.
struct Utterance {
  std::string key;
  AudioSource audio;
  std::string text;
  std::string prompt;
  std::string system;           ///< a chat's system message
  std::string hotwords;         ///< joined by ", "
  std::string language;         ///< from Qwen3-ASR's prefix, which `text` does not keep
  std::string stated_language;  ///< from a key or column of its own
  std::string speaker;
  std::string file;  ///< the manifest, or empty for a bare audio file
  int64_t line = 0;
  int64_t samples = 0;        ///< at kSampleRate: stated by the manifest, or measured; 0 if unknown
  bool keyed = false;         ///< the manifest gave the key, so it must not repeat
  bool prompt_moved = false;  ///< a chat had text after the audio; only the indexer sees this
  std::string problem;        ///< why it cannot be used
  bool has_wrong_audio = false;     ///< the problem is as Problem::is_wrong_audio says
  bool has_text = false;            ///< `text` was given, even if empty; only the readers see this
  bool times_are_samples = false;   ///< not seconds yet; only the indexer sees this
  bool has_spaced_chinese = false;  ///< as AISHELL's; only the readers see this
  std::string shard_id;             ///< NeMo's; only the readers see this
  std::map<std::string, std::string> columns;  ///< those of ManifestConfig::columns that it has
  // These are known only if the index has read all the audio.
  double loudest_db = 0;
  std::uint64_t audio_hash = 0;
  bool channels_cancel = false;

  double seconds() const { return static_cast<double>(samples) / kSampleRate; }
  std::string where() const { return line > 0 ? fmt::format("{}:{}", file, line) : file; }
  /// The problem, with its place.
  std::string complaint() const { return file.empty() ? problem : where() + ": " + problem; }
};

}  // namespace shardvox::data
