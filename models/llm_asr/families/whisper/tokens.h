#pragma once

#include "models/llm_asr/prompts/prompt.h"

namespace shardvox::asr {

/// Whisper's special tokens, and its rules for what may be decoded. Ids run through the text's
/// tokens, <|endoftext|>, <|startoftranscript|>, the languages, <|translate|> and the other
/// controls, and from <|notimestamps|> on to the timestamps. large-v3 has one more language, so
/// they are found by name. Words and languages that an owner has added come after all those.
struct WhisperTokens {
  WhisperTokens(const formats::Tokenizer& tokenizer, const JsonObject& generation, int64_t size);

  int64_t first_language() const { return start_of_transcript + 1; }
  bool is_text(int64_t id) const { return id < end_of_text || id >= end_of_timestamps; }
  int64_t likeliest_language(std::span<const float> scores) const;

  /// <|nospeech|>, which older tokenizers call <|nocaptions|>.
  int64_t no_speech() const { return no_timestamps - 1; }

  int64_t first_timestamp() const { return no_timestamps + 1; }
  bool is_timestamp(int64_t id) const { return id >= first_timestamp() && id < end_of_timestamps; }
  /// The token nearest to a time in seconds.
  int64_t timestamp(double time) const;
  double seconds(int64_t id) const;
  double last_seconds() const { return seconds(end_of_timestamps - 1); }

  /// Rules out what may not follow `text`, which starts after the language and the task.
  void constrain_text(std::span<const int64_t> text, bool timed, std::span<float> scores) const;

  int64_t vocabulary;
  int64_t end_of_text;
  int64_t start_of_transcript;
  int64_t translate;
  int64_t transcribe;
  int64_t start_of_previous;
  int64_t no_timestamps;
  int64_t end_of_timestamps;
  bool multilingual;
  std::map<std::string, int64_t> languages;  ///< by their tokens, such as <|nl|>
  std::vector<int64_t> suppressed;
  std::vector<int64_t> suppressed_at_start;
  int64_t latest_first_timestamp;

 private:
  void constrain_timestamps(std::span<const int64_t> text, std::span<float> scores) const;
};

}  // namespace shardvox::asr
