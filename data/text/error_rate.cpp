#include "data/text/error_rate.h"

#include "engine/base/edit_distance.h"
#include "io/unicode.h"

namespace shardvox::data {
namespace {

enum class Move : std::uint8_t { both, deletion, insertion };

}  // namespace

std::vector<std::string_view> split_words(std::string_view text, bool mixed) {
  static const io::Regex word_or_character(R"(\p{Han}|[^\s\p{Han}]+)");
  return mixed ? word_or_character.find_all(text) : io::split_at_spaces(text);
}

std::vector<Aligned> align(std::string_view reference, std::string_view hypothesis, bool mixed) {
  const auto said = split_words(reference, mixed);
  const auto heard = split_words(hypothesis, mixed);
  std::vector moves(said.size() + 1, std::vector(heard.size() + 1, Move::insertion));
  std::vector<int64_t> costs(heard.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (std::size_t i = 1; i <= said.size(); ++i) {
    int64_t diagonal = costs[0];
    costs[0] += 1;
    moves[i][0] = Move::deletion;
    for (std::size_t j = 1; j <= heard.size(); ++j) {
      const auto [cost, move] = std::min(
          {std::pair{diagonal + (said[i - 1] == heard[j - 1] ? 0 : 1), Move::both},
           std::pair{costs[j] + 1, Move::deletion}, std::pair{costs[j - 1] + 1, Move::insertion}});
      diagonal = costs[j];
      costs[j] = cost;
      moves[i][j] = move;
    }
  }
  std::vector<Aligned> alignment;
  for (std::size_t i = said.size(), j = heard.size(); i + j > 0;) {
    const Move move = moves[i][j];
    Aligned& step = alignment.emplace_back();
    if (move != Move::insertion) {
      i -= 1;
      step.said = said[i];
    }
    if (move != Move::deletion) {
      j -= 1;
      step.heard = heard[j];
    }
  }
  std::ranges::reverse(alignment);
  return alignment;
}

void Edits::add(const std::vector<Aligned>& alignment) {
  for (const auto& [said, heard] : alignment) {
    if (!said.empty()) length += 1;
    if (said.empty()) {
      insertions += 1;
    } else if (heard.empty()) {
      deletions += 1;
    } else if (said != heard) {
      substitutions += 1;
    }
  }
}

void Edits::add(const Edits& other) {
  length += other.length;
  substitutions += other.substitutions;
  deletions += other.deletions;
  insertions += other.insertions;
}

void ErrorCounts::add(const ErrorCounts& other) {
  utterances += other.utterances;
  words.add(other.words);
  mixed.add(other.mixed);
  characters += other.characters;
  character_errors += other.character_errors;
}

void ErrorCounts::add(std::string_view reference, std::string_view hypothesis) {
  const std::string expected = tidy_spaces(reference);
  const std::string heard = tidy_spaces(hypothesis);
  const auto expected_letters = io::characters(expected);
  utterances += 1;
  words.add(align(expected, heard, /*mixed=*/false));
  mixed.add(align(expected, heard, /*mixed=*/true));
  characters += std::ssize(expected_letters);
  character_errors += edit_distance(expected_letters, io::characters(heard));
}

}  // namespace shardvox::data
