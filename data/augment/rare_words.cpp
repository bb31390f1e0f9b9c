#include "data/augment/rare_words.h"

#include <unordered_map>

#include "data/augment/random.h"
#include "engine/base/heartbeat.h"
#include "engine/base/text/unicode.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr int64_t kMostUtterancesCounted = 50'000;
/// A word is rare if it comes at most once in this many.
constexpr int64_t kWordsPerRareOne = 10'000;
constexpr double kShareWithDistractorsAlone = 0.2;
constexpr double kShareOfLookAlikes = 0.3;
constexpr std::size_t kMostOwnWords = 5;

/// Short words make poor hotwords. A script with no spaces is cut into pieces of a word's size.
const Regex& candidate() {
  static const Regex word(fmt::format(
      R"((?:(?=\p{{L}})\p{{Han}}){{2,3}}|(?:(?=\p{{L}})[{0}]\p{{M}}*){{4,6}}|(?:[^\P{{L}}\p{{Han}}{0}]\p{{M}}*(?:['’-](?=\p{{L}}))?){{4,}})",
      R"(\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar})"));
  return word;
}

/// With one inner letter doubled, dropped, or replaced by another of the word's. A Chinese word is
/// too short to have its sound survive that, and stays.
std::string respell(const std::string& word, std::uint64_t key) {
  constexpr int64_t kFewestLetters = 4;
  static const Regex grapheme(R"(\X)");
  std::vector<std::string_view> letters = grapheme.find_all(word);
  const int64_t count = std::ssize(letters);
  if (count < kFewestLetters) return word;
  const int64_t index = 1 + below("letter", key, count - 2);
  const std::string doubled = fmt::format("{0}{0}", letters[index]);
  const std::array<std::string_view, 3> edits{doubled, "",
                                              letters[1 + below("other letter", key, count - 1)]};
  letters[index] = edits[below("edit", key, std::ssize(edits))];
  return fmt::format("{}", fmt::join(letters, ""));
}

std::string replace_word(std::string_view text, std::string_view word, std::string_view with) {
  std::string result;
  for (const Regex::Span& piece : candidate().cut(text))
    result += piece.text == word ? with : piece.text;
  return result;
}

}  // namespace

RareWords::RareWords(const Corpus& corpus) {
  std::unordered_map<std::string, int64_t> counts;
  std::vector<std::string> spellings;
  int64_t total = 0;
  const int64_t counted = std::min(corpus.size(), kMostUtterancesCounted);
  for (int64_t i = 0; i < counted; ++i) {
    const Utterance utterance = corpus.at(corpus.pool().items[i * corpus.size() / counted]);
    for (const std::string_view word : candidate().find_all(utterance.text)) {
      int64_t& count = counts[lower_case(word)];
      if (count == 0) spellings.emplace_back(word);
      count += 1;
      total += 1;
    }
    heartbeat();
  }
  const int64_t most_uses = std::max<int64_t>(1, total / kWordsPerRareOne);
  for (std::string& word : spellings) {
    std::string lowered = lower_case(word);
    if (counts.at(lowered) > most_uses) {
      common_.insert(std::move(lowered));
    } else {
      rare_.push_back(std::move(word));
    }
  }
  std::ranges::sort(rare_, {}, lower_case);
}

std::vector<std::string> RareWords::draw_own_words(std::string_view text, std::uint64_t key) const {
  const std::vector<std::string_view> candidates = candidate().find_all(text);
  std::vector<std::string> words;
  for (const std::string_view word : candidates) {
    if (!common_.contains(lower_case(word)) && std::ranges::count(words, word) == 0)
      words.emplace_back(word);
  }
  // Where most words are rare, the list would otherwise be the transcript.
  const std::size_t most = std::min(kMostOwnWords, (candidates.size() + 1) / 2);
  std::ranges::sort(words, {}, [key](const std::string& word) { return hash(word, key); });
  words.resize(std::min(words.size(), most));
  return words;
}

const std::string& RareWords::draw_look_alike(std::string_view word, std::uint64_t key) const {
  constexpr int64_t kReach = 2;
  const int64_t index = std::ranges::lower_bound(rare_, word, {}, lower_case) - rare_.begin();
  const int64_t neighbour = index - kReach + below("neighbour", key, 2 * kReach + 1);
  return rare_[std::clamp<int64_t>(neighbour, 0, std::ssize(rare_) - 1)];
}

std::vector<std::string> RareWords::draw_distractors(std::string_view text, int64_t count,
                                                     std::uint64_t key) const {
  const std::string spoken = lower_case(text);
  const std::vector<std::string_view> spoken_words = candidate().find_all(spoken);
  std::vector<std::string> words;
  for (int64_t i = 0; i < count; ++i) {
    const std::uint64_t own_key = kernels::combine(key, i);
    const bool looks_alike =
        !spoken_words.empty() && happens("look-alike", own_key, kShareOfLookAlikes);
    const std::string& word =
        looks_alike
            ? draw_look_alike(spoken_words[below("spoken word", own_key, std::ssize(spoken_words))],
                              own_key)
            : rare_[below("distractor", own_key, std::ssize(rare_))];
    if (spoken.find(lower_case(word)) == std::string::npos && std::ranges::count(words, word) == 0)
      words.push_back(word);
  }
  return words;
}

void RareWords::give_list(Utterance& utterance, const Augmentation& config,
                          std::uint64_t key) const {
  const int64_t distractors = below("distractors", key, config.hotword_distractors + 1);
  std::vector<std::string> list = draw_distractors(utterance.text, distractors, key);
  std::vector<std::string> own = draw_own_words(utterance.text, key);
  if (happens("distractors alone", key, kShareWithDistractorsAlone)) own.clear();
  for (const std::string& word : own) {
    const std::uint64_t word_key = hash(word, key);
    const bool respelt = happens("respelt", word_key, config.hotword_respelt_share);
    const std::string spelling = respelt ? respell(word, word_key) : word;
    utterance.text = replace_word(utterance.text, word, spelling);
    list.insert(list.begin() + below("place", word_key, std::ssize(list) + 1), spelling);
  }
  utterance.hotwords = fmt::format("{}", fmt::join(list, ", "));
}

void RareWords::give_longest_list(Utterance& utterance, const Augmentation& config) const {
  const std::uint64_t key = hash(utterance.text);
  std::vector<std::string> list = draw_distractors(utterance.text, config.hotword_distractors, key);
  std::ranges::move(draw_own_words(utterance.text, key), std::back_inserter(list));
  utterance.hotwords = fmt::format("{}", fmt::join(list, ", "));
}

}  // namespace shardvox::data
