#include "data/text/rare_words.h"

#include <unordered_map>

#include "data/random.h"
#include "io/unicode.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr int64_t kMostUtterancesCounted = 50'000;
/// A word is rare if it comes at most once in this many.
constexpr int64_t kWordsPerRareOne = 10'000;
constexpr double kShareWithDistractorsAlone = 0.2;

/// Short words make poor hotwords. Chinese has no spaces, so it is cut into pieces of a word's
/// size.
std::vector<std::string_view> candidates_in(std::string_view text) {
  static const io::Regex word(
      R"(\p{Han}{2,3}|[^\P{L}\p{Han}](?:[^\P{L}\p{Han}]|\p{M}|['’-](?=\p{L})){3,39})");
  return word.find_all(text);
}

}  // namespace

RareWords::RareWords(const Corpus& corpus, Activity& activity) {
  std::unordered_map<std::string, int64_t> counts;
  std::vector<std::string> spellings;
  int64_t total = 0;
  const int64_t counted = std::min(corpus.size(), kMostUtterancesCounted);
  for (int64_t i = 0; i < counted; ++i) {
    const Utterance utterance = corpus.at(corpus.pool().items[i * corpus.size() / counted]);
    for (const std::string_view word : candidates_in(utterance.text)) {
      int64_t& count = counts[io::lower(word)];
      if (count == 0) spellings.emplace_back(word);
      count += 1;
      total += 1;
    }
    activity.tick();
  }
  const int64_t most_uses = std::max<int64_t>(1, total / kWordsPerRareOne);
  for (std::string& word : spellings) {
    std::string lowered = io::lower(word);
    if (counts.at(lowered) > most_uses) {
      common_.insert(std::move(lowered));
    } else {
      rare_.push_back(std::move(word));
    }
  }
}

std::vector<std::string> RareWords::rare_words_of(std::string_view text) const {
  std::vector<std::string> words;
  for (const std::string_view word : candidates_in(text)) {
    if (!common_.contains(io::lower(word)) && std::ranges::count(words, word) == 0)
      words.emplace_back(word);
  }
  return words;
}

std::vector<std::string> RareWords::draw_distractors(std::string_view text, int64_t count,
                                                     std::uint64_t key) const {
  const std::string spoken = io::lower(text);
  std::vector<std::string> words;
  for (int64_t i = 0; i < count; ++i) {
    const std::string& word =
        rare_[below("distractor", kernels::combine(key, i), std::ssize(rare_))];
    if (spoken.find(io::lower(word)) == std::string::npos && std::ranges::count(words, word) == 0)
      words.push_back(word);
  }
  return words;
}

std::string RareWords::draw_list(std::string_view text, int64_t most_distractors,
                                 std::uint64_t key) const {
  const int64_t distractors = below("distractors", key, most_distractors + 1);
  std::vector<std::string> list = draw_distractors(text, distractors, key);
  if (!happens("distractors alone", key, kShareWithDistractorsAlone)) {
    for (std::string& word : rare_words_of(text)) {
      const int64_t place = below(word, key, std::ssize(list) + 1);
      list.insert(list.begin() + place, std::move(word));
    }
  }
  return fmt::format("{}", fmt::join(list, ", "));
}

std::string RareWords::longest_list(std::string_view text, int64_t distractors) const {
  std::vector<std::string> list = draw_distractors(text, distractors, /*key=*/hash(text));
  std::ranges::move(rare_words_of(text), std::back_inserter(list));
  return fmt::format("{}", fmt::join(list, ", "));
}

}  // namespace shardvox::data
