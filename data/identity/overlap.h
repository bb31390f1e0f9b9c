#pragma once

#include <unordered_map>

#include "data/corpus/corpus.h"

namespace shardvox::data {

/// A flag for each of a corpus's items.
using Selection = std::vector<bool>;

/// Finds the utterances of a validation set in other speech.
class OverlapFinder {
 public:
  /// Looks for the `chosen` items of `corpus`, whose spans are `spans`.
  OverlapFinder(const Corpus& corpus, std::span<const SpeechSpan> spans, const Selection& chosen);
  explicit OverlapFinder(const Corpus& corpus);

  /// The chosen items that share speech with any of `others`.
  Selection own_items_in(std::span<const SpeechSpan> others) const;
  /// For each of `others`, whether it shares speech with a chosen item.
  Selection others_in_own(std::span<const SpeechSpan> others) const;

 private:
  struct Entry {
    SpeechSpan span;
    std::size_t item;
  };

  std::span<const Entry> entries_of(std::uint64_t recording) const;

  std::size_t items_;
  std::unordered_map<std::uint64_t, std::vector<Entry>> by_recording_;
};

}  // namespace shardvox::data
