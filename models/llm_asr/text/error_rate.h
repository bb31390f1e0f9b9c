#pragma once

#include "engine/base/file.h"

namespace shardvox::asr {

/// With single spaces between its words, and none around them.
std::string tidy_spaces(std::string_view text);

/// Edit distances summed over a corpus. Case and punctuation count, and so does the space between
/// two words as a character.
struct ErrorCounts {
  int64_t utterances = 0;
  int64_t words = 0;
  int64_t word_errors = 0;
  int64_t characters = 0;
  int64_t character_errors = 0;

  void add(std::string_view reference, std::string_view hypothesis);
  double wer() const { return static_cast<double>(word_errors) / static_cast<double>(words); }
  double cer() const {
    return static_cast<double>(character_errors) / static_cast<double>(characters);
  }
};

}  // namespace shardvox::asr
