#pragma once

#include "formats/tokenizer/bpe.h"
#include "formats/tokenizer/pipeline.h"

namespace shardvox::formats {

/// A Hugging Face tokenizer.json with a BPE model, byte-level or byte-fallback. It adds no tokens
/// of its own, such as BOS. Any thread may use it.
class Tokenizer {
 public:
  /// Whether text that spells a special token becomes that token.
  enum class Specials : std::uint8_t {
    recognised,
    plain_text,
    /// Nor does another control token, such as one of Whisper's timestamps. Words and tags
    /// that were added to the vocabulary still do.
    words_only,
  };

  explicit Tokenizer(const JsonObject& config);

  TokenIds encode(std::string_view text, Specials specials) const;
  /// Leaves out special tokens, and ids that name no token.
  std::string decode(const TokenIds& ids) const;

  /// The text of some ids, with the special tokens too.
  std::string raw_text_of(std::span<const int64_t> ids) const;

  std::optional<int64_t> find(const std::string& token) const;
  /// Empty if the id names no token.
  std::string token(int64_t id) const { return id >= 0 && id < size() ? tokens_[id] : ""; }
  /// The BOS token that Hugging Face's library would put first, if any.
  const std::string& leading_token() const { return leading_token_; }
  int64_t size() const { return std::ssize(tokens_); }

 private:
  struct Added {
    std::string content;
    int id;
    bool special;
    bool strips_left;
    bool strips_right;
  };
  using OnText = std::function<void(std::string_view, bool first)>;

  /// Appends the added tokens in `text` to `ids`, and gives what lies between them to `on_text`.
  static void extract(const std::vector<Added>& added, std::string_view text, Specials specials,
                      TokenIds& ids, const OnText& on_text);

  Bpe model_;
  Stage normalizer_;
  Stage pre_tokenizer_;
  Stage decoder_;
  std::vector<Added> raw_added_;         ///< matched before normalisation, longest first
  std::vector<Added> normalized_added_;  ///< matched after normalisation
  std::vector<std::string> tokens_;
  std::vector<bool> special_;
  std::string leading_token_;
};

}  // namespace shardvox::formats
