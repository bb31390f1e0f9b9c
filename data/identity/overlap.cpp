#include "data/identity/overlap.h"

namespace shardvox::data {

OverlapFinder::OverlapFinder(const Corpus& corpus, std::span<const SpeechSpan> spans,
                             const Selection& chosen)
    : items_(spans.size()) {
  for (std::size_t item = 0; item < spans.size(); ++item) {
    if (!chosen[item]) continue;
    // The audio of a large manifest is not opened, so the other side may know only a path.
    const Utterance utterance = corpus.at(corpus.pool().items[item]);
    for (const SpeechSpan span :
         {spans[item], span_of(utterance, recording_by_path(utterance.audio))})
      by_recording_[span.recording].push_back({span, item});
  }
}

OverlapFinder::OverlapFinder(const Corpus& corpus)
    : OverlapFinder(corpus, corpus.spans(), Selection(corpus.size(), true)) {}

std::span<const OverlapFinder::Entry> OverlapFinder::entries_of(std::uint64_t recording) const {
  const auto found = by_recording_.find(recording);
  return found == by_recording_.end() ? std::span<const Entry>() : found->second;
}

Selection OverlapFinder::own_items_in(std::span<const SpeechSpan> others) const {
  Selection found(items_);
  for (const SpeechSpan& other : others) {
    for (const Entry& entry : entries_of(other.recording)) {
      if (entry.span.overlaps(other)) found[entry.item] = true;
    }
  }
  return found;
}

Selection OverlapFinder::others_in_own(std::span<const SpeechSpan> others) const {
  Selection found;
  found.reserve(others.size());
  for (const SpeechSpan& other : others) {
    const auto overlaps = [&](const Entry& entry) { return entry.span.overlaps(other); };
    found.push_back(std::ranges::any_of(entries_of(other.recording), overlaps));
  }
  return found;
}

}  // namespace shardvox::data
