#pragma once

#include <set>

#include "data/augment/augmentation.h"
#include "data/corpus/corpus.h"

namespace shardvox::data {

/// The words that a corpus seldom has, from which training makes lists of hotwords.
class RareWords {
 public:
  /// Counts the words of some utterances from all over it.
  RareWords(const Corpus& corpus);

  bool empty() const { return rare_.empty(); }

  /// Gives an utterance a list of some of its rare words among distractors that it does not have,
  /// or for some keys of distractors alone. It may respell those words in its text too.
  void give_list(Utterance& utterance, const Augmentation& config, std::uint64_t key) const;
  /// Gives an utterance a list with as many rare words and distractors as there can be.
  void give_longest_list(Utterance& utterance, const Augmentation& config) const;

 private:
  std::vector<std::string> draw_own_words(std::string_view text, std::uint64_t key) const;
  /// A rare word that stands near the lower-case `word` in the alphabet, and so starts as it does.
  const std::string& draw_look_alike(std::string_view word, std::uint64_t key) const;
  std::vector<std::string> draw_distractors(std::string_view text, int64_t count,
                                            std::uint64_t key) const;

  std::set<std::string> common_;   ///< in lower case
  std::vector<std::string> rare_;  ///< as they were first written, in the order of their lower case
};

}  // namespace shardvox::data
