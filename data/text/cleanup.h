#pragma once

#include "data/text/whisper_normalisers.h"
#include "engine/base/settings.h"

namespace shardvox::data {

/// The text with single spaces between its words, and none around them.
std::string tidy_spaces(std::string_view text);

/// Lower case, with Greek's final sigma.
std::string lower_case_words(std::string_view text);

/// The text's words in lower case, with single spaces and no punctuation.
std::string plain_words(std::string_view text);

/// Named changes to a transcript. They apply in a fixed order, whatever order they are given in.
struct Cleanup {
  static constexpr std::string_view kWhisperBasic = "whisper_basic";
  static constexpr std::string_view kWhisperEnglish = "whisper_english";

  std::vector<std::string> steps;
  bool for_scoring = false;  ///< allows Whisper's two, which lose too much to be trained on
  std::shared_ptr<const Spellings> spellings;  ///< kWhisperEnglish needs them

  std::string language;  ///< of the texts that come with none

  /// What of `language` changes the result.
  std::string_view case_rules() const;
  bool has(std::string_view step) const { return std::ranges::count(steps, step) > 0; }
  /// `own_language` is the text's, if that is stated.
  std::string operator()(std::string_view text, std::string_view own_language = {}) const;
  /// A copy that treats every text as it does this one, so that two that are compared fold alike.
  Cleanup as_for(std::string_view text, std::string_view own_language) const;
};

void read_setting(const Given& given, Cleanup& field);
inline Json write_setting(const Cleanup& field) {
  return field.steps;
}

}  // namespace shardvox::data
