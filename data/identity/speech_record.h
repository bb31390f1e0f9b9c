#pragma once

#include <vector>

#include "data/identity/speech_span.h"

namespace shardvox::data {

/// The speech that a model has been trained on, in all its phases, and that which they held out.
struct SpeechRecord {
  std::vector<SpeechSpan> trained;
  std::vector<SpeechSpan> held_out;

  void add(const SpeechRecord& other);

  /// docs/checkpoints.md states the format.
  std::string to_bytes() const;
  /// No bytes are an empty record. Throws InputError, starting with `where`, if they are damaged.
  static SpeechRecord parse(std::string_view bytes, std::string_view where);
};

}  // namespace shardvox::data
