#include "data/scoring/error_rate.h"

#include "data/scoring/levenshtein.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

std::vector<Aligned> align_words(Tokens reference, Tokens hypothesis) {
  std::vector<Aligned> alignment;
  for (const EditStep step : levenshtein_steps(reference, hypothesis)) {
    Aligned& aligned = alignment.emplace_back();
    if (step != EditStep::insertion) {
      aligned.reference = reference.front();
      reference = reference.subspan(1);
    }
    if (step != EditStep::deletion) {
      aligned.hypothesis = hypothesis.front();
      hypothesis = hypothesis.subspan(1);
    }
  }
  return alignment;
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text, bool mixed) {
  // Han, kana, Thai with Lao and Tibetan, Burmese, and Khmer. Some put a zero-width space between
  // their words.
  static const std::string unspaced =
      R"(\p{Han}\x{3040}-\x{30FF}\x{31F0}-\x{31FF}\x{FF66}-\x{FF9F}\x{0E00}-\x{109F}\x{1780}-\x{17FF})";
  static const Regex word_or_character("[" + unspaced + R"(]|[^\s\x{200B})" + unspaced + "]+");
  return mixed ? word_or_character.find_all(text) : split_at_spaces(text);
}

std::vector<Aligned> align(std::string_view reference, std::string_view hypothesis, bool mixed) {
  return align_words(split_words(reference, mixed), split_words(hypothesis, mixed));
}

void Edits::add(const std::vector<Aligned>& alignment) {
  for (const auto& [reference, hypothesis] : alignment) {
    if (!reference.empty()) length += 1;
    if (reference.empty()) {
      insertions += 1;
    } else if (hypothesis.empty()) {
      deletions += 1;
    } else if (reference != hypothesis) {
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

std::vector<Aligned> ErrorCounts::add(std::string_view reference, std::string_view hypothesis) {
  utterances += 1;
  const auto reference_units = split_words(reference, /*mixed=*/true);
  const auto hypothesis_units = split_words(hypothesis, /*mixed=*/true);
  std::vector<Aligned> alignment = align_words(reference_units, hypothesis_units);
  mixed.add(alignment);

  const auto reference_words = split_words(reference, /*mixed=*/false);
  const auto hypothesis_words = split_words(hypothesis, /*mixed=*/false);
  if (reference_words == reference_units && hypothesis_words == hypothesis_units) {
    words.add(alignment);
  } else {
    words.add(align_words(reference_words, hypothesis_words));
  }

  const std::string tidy_reference = tidy_spaces(reference);
  const std::string tidy_hypothesis = tidy_spaces(hypothesis);
  const auto reference_characters = split_characters(tidy_reference);
  characters += std::ssize(reference_characters);
  character_errors += levenshtein_distance(reference_characters, split_characters(tidy_hypothesis));
  return alignment;
}

}  // namespace shardvox::data
