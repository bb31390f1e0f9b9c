#pragma once

#include <unordered_map>

#include "engine/base/json.h"

namespace shardvox::formats {

using TokenIds = std::vector<int64_t>;

/// A bound on ids, far above any real vocabulary.
inline constexpr int kMaxTokens = 1 << 22;

/// The "model" of a tokenizer.json: byte-pair merges within one word. With our own key
/// "merges_by_id" it needs no list of them.
class Bpe {
 public:
  explicit Bpe(const JsonObject& config);

  const std::unordered_map<std::string, int>& vocabulary() const { return ids_; }
  /// Makes sure that no text is ever merged into this token.
  void reserve(const std::string& token);
  void encode(const std::string& word, TokenIds& ids) const;

 private:
  struct Merge {
    int rank;
    int result;
  };

  static std::uint64_t pair(int left, int right) {
    return static_cast<std::uint64_t>(left) << 32U | static_cast<unsigned>(right);
  }
  /// Merges as tiktoken does: any two tokens that make a third, and the lowest id first.
  void merge_by_id();
  std::vector<int> initial_symbols(const std::string& word) const;

  std::unordered_map<std::string, int> ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<bool> reserved_;
  std::optional<int> unknown_;
  bool fuse_unknown_;
  bool byte_fallback_;
  bool whole_words_first_;
};

}  // namespace shardvox::formats
