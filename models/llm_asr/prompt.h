#pragma once

#include "data/manifests/utterance.h"
#include "hub/tokenizer/tokenizer.h"

namespace shardvox::asr {

/// A family's way of prompting. docs/models.md has the template's syntax.
struct PromptStyle {
  std::string text;
  std::string stop_token;
  std::string other_stop_token;  ///< also ends decoding
  /// If set, an answer starts with "language NAME" and this token.
  std::string language_mark;
  std::map<std::string, std::string> languages;  ///< its names for them, by code or lower-case name

  /// Makes `text` and `stop_token` those of the preset `name`, if there is one.
  bool use_preset(const std::string& name);
};

/// The tokens around the audio, and those that are scored.
struct Turn {
  hub::TokenIds before;
  hub::TokenIds after;
  hub::TokenIds answer;  ///< ends in the stop token; empty for decoding
};

struct Transcript {
  std::string text;
  std::string language;  ///< if the model names it
};

/// Training and decoding both build their sequences from this. Any thread may use it.
class Prompt {
 public:
  /// `language` is data.language. The tokenizer must outlive the prompt.
  Prompt(const hub::Tokenizer& tokenizer, PromptStyle style, const std::string& language);

  Turn for_training(const data::Utterance& utterance) const;
  Turn for_decoding(const data::Utterance& utterance) const;
  Transcript read(hub::TokenIds output) const;

  bool stops(int64_t token) const { return token == stop_ || token == other_stop_; }
  bool has_place_for(std::string_view field) const;
  /// A bound on the tokens that are not an utterance's own text.
  int64_t most_tokens() const { return std::ssize(style_.text) + 32; }
  /// What a decoded sequence spends before its transcript.
  int64_t lead_tokens() const { return mark_ && language_.empty() ? 8 : 0; }

 private:
  Turn around_audio(const data::Utterance& utterance) const;
  std::string language_of(const data::Utterance& utterance) const;
  hub::TokenIds language_lead(const std::string& language) const;

  const hub::Tokenizer& tokenizer_;
  PromptStyle style_;
  std::string language_;
  int64_t stop_ = 0;
  std::optional<int64_t> other_stop_;
  std::optional<int64_t> mark_;
  Turn plain_;  ///< for an utterance with no fields of its own
};

}  // namespace shardvox::asr
