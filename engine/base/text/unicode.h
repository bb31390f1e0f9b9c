// All text here is UTF-8.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shardvox {

/// The characters of `text`. A byte that belongs to none counts as one.
std::vector<std::string_view> split_characters(std::string_view text);

std::string to_utf8(char32_t point);

/// The length of the start of `text` that is UTF-8 with no NUL.
std::size_t valid_utf8_length(std::string_view text);

/// The bytes with U+FFFD in place of each broken sequence.
std::string repair_utf8(std::string_view bytes);

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };

/// Throws InputError if `text` is not UTF-8.
std::string normalize_unicode(std::string_view text, NormalForm form);

/// The text in NFC. Bytes that are not UTF-8, as a file's name may be, stay as they are.
std::string to_nfc(std::string_view text);

/// Each letter is lowered on its own, whatever its neighbours are.
std::string lower_case(std::string_view text);

std::vector<std::string_view> split_at_spaces(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// A Perl-style pattern with Unicode classes. Any thread may use it.
class Regex {
 public:
  struct Span {
    std::string_view text;
    bool matched;
  };

  /// Throws InputError if the pattern is not valid.
  explicit Regex(const std::string& pattern, bool literal = false);

  /// All of `text`, as the matches and what lies between them. No piece is empty.
  std::vector<Span> cut(std::string_view text) const;
  std::vector<std::string_view> find_all(std::string_view text) const;
  bool occurs_in(std::string_view text) const { return !find_all(text).empty(); }
  /// Replaces every match. In `replacement`, $1 stands for the first group.
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  std::shared_ptr<void> code_;
};

/// Patterns with their replacements, which apply one after another.
class Rewrites {
 public:
  Rewrites(std::initializer_list<std::pair<const char*, const char*>> rules = {}) {
    for (const auto& [pattern, replacement] : rules) add(pattern, replacement);
  }

  void add(const std::string& pattern, const std::string& replacement) {
    rules_.emplace_back(Regex(pattern), replacement);
  }
  std::string operator()(std::string_view text) const;

 private:
  std::vector<std::pair<Regex, std::string>> rules_;
};

}  // namespace shardvox
