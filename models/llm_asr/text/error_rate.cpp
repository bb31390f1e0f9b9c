#include "models/llm_asr/text/error_rate.h"

#include <fmt/format.h>

#include "engine/base/edit_distance.h"
#include "models/llm_asr/text/unicode.h"

namespace shardvox::asr {
namespace {

std::vector<std::string_view> split_words(std::string_view text) {
  static const Regex word(R"(\S+)");
  std::vector<std::string_view> words;
  for (const Regex::Piece& piece : word.cut(text)) {
    if (piece.matched) words.push_back(piece.text);
  }
  return words;
}

}  // namespace

std::string tidy_spaces(std::string_view text) {
  return fmt::format("{}", fmt::join(split_words(text), " "));
}

void ErrorCounts::add(std::string_view reference, std::string_view hypothesis) {
  const std::string expected = tidy_spaces(reference);
  const std::string heard = tidy_spaces(hypothesis);
  const auto expected_words = split_words(expected);
  const auto expected_letters = asr::characters(expected);
  utterances += 1;
  words += std::ssize(expected_words);
  word_errors += edit_distance(expected_words, split_words(heard));
  characters += std::ssize(expected_letters);
  character_errors += edit_distance(expected_letters, asr::characters(heard));
}

}  // namespace shardvox::asr
