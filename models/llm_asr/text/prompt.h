#pragma once

#include "models/llm_asr/text/tokenizer.h"

namespace shardvox::asr {

/// The tokens around the audio. Training and decoding both build their sequences from this.
class Prompt {
 public:
  /// `text` holds {audio} once. The tokenizer must outlive the prompt.
  Prompt(const Tokenizer& tokenizer, const std::string& text, const std::string& stop_token)
      : tokenizer_(tokenizer) {
    constexpr std::string_view kAudio = "{audio}";
    const std::size_t at = text.find(kAudio);
    if (at == std::string::npos || text.rfind(kAudio) != at)
      throw InputError("model.prompt must hold {{audio}} exactly once, where the speech goes");
    before_ = tokenizer.encode(text.substr(0, at), Tokenizer::Specials::recognised);
    after_ = tokenizer.encode(text.substr(at + kAudio.size()), Tokenizer::Specials::recognised);
    const std::optional<int64_t> stop = tokenizer.find(stop_token);
    if (!stop)
      throw InputError(
          "model.stop_token: the decoder's tokenizer has no token \"{}\"; name one of its special "
          "tokens",
          stop_token);
    stop_ = *stop;
  }

  const TokenIds& before() const { return before_; }
  const TokenIds& after() const { return after_; }
  int64_t size() const { return std::ssize(before_) + std::ssize(after_); }
  int64_t stop() const { return stop_; }

  /// The tokens that are scored: the transcript, then the stop token.
  TokenIds answer(std::string_view transcript) const {
    TokenIds ids = tokenizer_.encode(transcript, Tokenizer::Specials::plain_text);
    ids.push_back(stop_);
    return ids;
  }

 private:
  const Tokenizer& tokenizer_;
  TokenIds before_;
  TokenIds after_;
  int64_t stop_ = 0;
};

}  // namespace shardvox::asr
