#pragma once

#include "data/text/cleanup.h"

namespace shardvox::data {

/// A step of an alignment. A deletion has no `hypothesis`, and an insertion no `reference`.
struct Aligned {
  std::string reference;
  std::string hypothesis;
};

/// With `mixed`, each character of a script that has no spaces is a word.
std::vector<std::string_view> split_words(std::string_view text, bool mixed);

/// The cheapest alignment of two texts' words.
std::vector<Aligned> align(std::string_view reference, std::string_view hypothesis, bool mixed);

struct Edits {
  int64_t length = 0;  ///< of the references
  int64_t substitutions = 0;
  int64_t deletions = 0;
  int64_t insertions = 0;

  void add(const std::vector<Aligned>& alignment);
  void add(const Edits& other);
  int64_t errors() const { return substitutions + deletions + insertions; }
  double rate() const {
    return static_cast<double>(errors()) / static_cast<double>(std::max<int64_t>(1, length));
  }
};

/// Edit distances summed over a corpus. The space between two words counts as a character.
struct ErrorCounts {
  int64_t utterances = 0;
  Edits words;
  Edits mixed;
  int64_t characters = 0;
  int64_t character_errors = 0;

  /// Returns the alignment that it counted in `mixed`.
  std::vector<Aligned> add(std::string_view reference, std::string_view hypothesis);
  void add(const ErrorCounts& other);
  /// Whether WER and MER are one, as they are in scripts with spaces.
  bool mer_is_wer() const {
    return words.length == mixed.length && words.errors() == mixed.errors();
  }
  double cer() const {
    return static_cast<double>(character_errors) /
           static_cast<double>(std::max<int64_t>(1, characters));
  }
};

}  // namespace shardvox::data
