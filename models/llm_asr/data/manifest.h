#pragma once

#include <vector>

#include "engine/base/error.h"
#include "models/llm_asr/audio/audio_file.h"

namespace shardvox::asr {

struct Utterance {
  std::string key;
  std::string audio;  ///< a path
  std::string text;
  std::string where;    ///< "manifest:line"; empty for a bare audio file
  int64_t samples = 0;  ///< at kSampleRate, once measured

  double seconds() const { return static_cast<double>(samples) / kSampleRate; }
  /// Throws InputError that names the manifest's line.
  [[noreturn]] void refuse(std::string_view reason) const;

  /// Sets `samples` from the audio's header.
  void measure();
  std::vector<float> read() const;
};

using Corpus = std::vector<Utterance>;

/// FunASR's JSON Lines: `source`, `target` and an optional `key`. Its `source_len` is often wrong,
/// and is not used.
Corpus read_manifest(const fs::path& path, const fs::path& audio_root);

/// Changes with the utterances' keys, texts, lengths and order, but not with where they are stored.
std::string fingerprint(const Corpus& corpus);

}  // namespace shardvox::asr
