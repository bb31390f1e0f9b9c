#pragma once

#include <set>

#include "data/corpus.h"

namespace shardvox::data {

/// The words that a corpus seldom has, from which training makes lists of hotwords.
class RareWords {
 public:
  /// Counts the words of some utterances from all over it.
  RareWords(const Corpus& corpus, Activity& activity);

  bool empty() const { return rare_.empty(); }

  /// The rare words of `text` among up to `most_distractors` that it does not have, joined as an
  /// utterance's hotwords are. For some keys it is distractors alone.
  std::string draw_list(std::string_view text, int64_t most_distractors, std::uint64_t key) const;
  /// All of its rare words, and that many distractors.
  std::string longest_list(std::string_view text, int64_t distractors) const;

 private:
  std::vector<std::string> rare_words_of(std::string_view text) const;
  std::vector<std::string> draw_distractors(std::string_view text, int64_t count,
                                            std::uint64_t key) const;

  std::set<std::string> common_;   ///< in lower case
  std::vector<std::string> rare_;  ///< as they were first written
};

}  // namespace shardvox::data
