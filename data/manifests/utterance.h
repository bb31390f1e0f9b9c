#pragma once

#include <map>

#include "data/audio/audio_file.h"
#include "engine/base/error.h"

namespace shardvox::data {

/// What is said of an utterance's language, in the order in which it counts. All are kept, since
/// each is in stored runs' checksums and is written back as it came.
struct Language {
  std::string from_prefix;  ///< of the transcript, which does not keep it
  std::string from_column;  ///< or from a record's key
  std::string from_entry;   ///< of data.train or data.valid, for its whole manifest

  /// The first that is given; empty for none.
  const std::string& name() const {
    if (!from_prefix.empty()) return from_prefix;
    return from_column.empty() ? from_entry : from_column;
  }
  auto operator<=>(const Language&) const = default;
};

/// What every kind of manifest gives.
struct Utterance {
  std::string key;
  AudioSource audio;
  std::string text;
  std::string prompt;
  std::string system;    ///< a chat's system message
  std::string hotwords;  ///< joined by ", "
  Language language;
  std::string speaker;
  std::string file;  ///< the manifest, or empty for a bare audio file
  int64_t line = 0;
  int64_t samples = 0;  ///< at kSampleRate: stated by the manifest, or measured; 0 if unknown
  bool keyed = false;   ///< the manifest gave the key, so it must not repeat
  std::string problem;  ///< why it cannot be used
  bool has_wrong_audio = false;  ///< the problem is audio that is silent or far out of range
  std::map<std::string, std::string> columns;  ///< the values of ManifestConfig::columns
  bool prompt_is_instruction = false;  ///< it is a chat's request, and no context for the speech
  bool is_excluded = false;            ///< its transcript marks it as not to be used
  // The last three fields are known only if the index has read all the audio.
  double loudest_db = 0;
  std::uint64_t audio_hash = 0;
  bool channels_cancel = false;

  double seconds() const { return static_cast<double>(samples) / kSampleRate; }
  /// The prompt, unless that is an instruction.
  std::string context() const { return prompt_is_instruction ? "" : prompt; }
  void set_context(std::string text_before) {
    prompt = std::move(text_before);
    prompt_is_instruction = false;
  }
  std::string where() const { return line > 0 ? fmt::format("{}:{}", file, line) : file; }
  /// The problem, after the file and line that it is in.
  std::string complaint() const { return file.empty() ? problem : where() + ": " + problem; }
};

}  // namespace shardvox::data
