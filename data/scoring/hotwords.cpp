#include "data/scoring/hotwords.h"

#include <set>

#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

using Phrase = std::vector<std::string>;

/// Where a list's entries are in a text.
struct Mentions {
  std::map<Phrase, int64_t> counts;
  std::vector<bool> is_listed;  ///< for each word of the text
};

class HotwordList {
 public:
  HotwordList(std::string_view list, const Cleanup& normalize) {
    for (const std::string& entry : split_hotwords(list)) {
      const std::string plain = plain_words(normalize(entry));
      const std::vector<std::string_view> words = split_words(plain, /*mixed=*/true);
      if (!words.empty())
        by_first_word_[std::string(words.front())].emplace(words.begin(), words.end());
    }
  }

  /// Adds the entries that `words` start with.
  void find_at_start(std::span<const std::string_view> words, std::set<Phrase>& found) const {
    const auto candidates = by_first_word_.find(words.front());
    if (candidates == by_first_word_.end()) return;
    for (const Phrase& phrase : candidates->second) {
      if (std::ranges::equal(phrase, words.first(std::min(phrase.size(), words.size()))))
        found.insert(phrase);
    }
  }

 private:
  std::map<std::string, std::set<Phrase>, std::less<>> by_first_word_;
};

/// An entry of both lists counts once.
Mentions find_mentions(std::string_view text, const HotwordList& own, const HotwordList& shared) {
  const std::vector<std::string_view> words = split_words(text, /*mixed=*/true);
  Mentions mentions{.is_listed = std::vector<bool>(words.size())};
  for (std::size_t first = 0; first < words.size(); ++first) {
    std::set<Phrase> found;
    own.find_at_start(std::span(words).subspan(first), found);
    shared.find_at_start(std::span(words).subspan(first), found);
    for (const Phrase& phrase : found) {
      mentions.counts[phrase] += 1;
      for (std::size_t i = 0; i < phrase.size(); ++i) mentions.is_listed[first + i] = true;
    }
  }
  return mentions;
}

class HotwordCounts {
 public:
  void add(Mentions reference, const Mentions& hypothesis, const std::vector<Aligned>& alignment) {
    utterances_ += 1;
    for (const auto& [phrase, count] : reference.counts) spoken_ += count;
    bool has_distractor = false;
    for (const auto& [phrase, count] : hypothesis.counts) {
      const int64_t spoken = reference.counts[phrase];
      recalled_ += std::min(count, spoken);
      false_alarms_ += std::max<int64_t>(0, count - spoken);
      if (spoken == 0) has_distractor = true;
    }
    if (has_distractor) with_distractor_ += 1;
    add_edits(alignment, reference, hypothesis);
  }

  Json to_json() const {
    if (utterances_ == 0) return nullptr;
    const double recall = static_cast<double>(recalled_) / static_cast<double>(spoken_);
    return {{"utterances", utterances_},
            {"spoken", spoken_},
            {"recalled", recalled_},
            {"recall", spoken_ == 0 ? Json() : Json(recall)},
            {"false_alarms", false_alarms_},
            {"with_distractor", with_distractor_},
            {"error_rate_on_list", on_list_.length == 0 ? Json() : Json(on_list_.rate())},
            {"error_rate_off_list", off_list_.length == 0 ? Json() : Json(off_list_.rate())}};
  }

 private:
  /// An edit is on the list if the word that was said is, or for an insertion the one inserted.
  void add_edits(const std::vector<Aligned>& alignment, const Mentions& reference,
                 const Mentions& hypothesis) {
    std::size_t reference_index = 0;
    std::size_t hypothesis_index = 0;
    for (const Aligned& step : alignment) {
      const bool is_listed = step.reference.empty() ? hypothesis.is_listed[hypothesis_index]
                                                    : reference.is_listed[reference_index];
      Edits& edits = is_listed ? on_list_ : off_list_;
      edits.add(std::vector{step});
      if (!step.reference.empty()) reference_index += 1;
      if (!step.hypothesis.empty()) hypothesis_index += 1;
    }
  }

  int64_t utterances_ = 0;
  int64_t spoken_ = 0;
  int64_t recalled_ = 0;
  int64_t false_alarms_ = 0;
  int64_t with_distractor_ = 0;  ///< transcripts with an entry that their reference lacks
  Edits on_list_;
  Edits off_list_;
};

}  // namespace

std::vector<std::string> split_hotwords(std::string_view list) {
  static const Regex entry(R"([^,，、\r\n]+)");
  std::vector<std::string> entries;
  for (const std::string_view text : entry.find_all(list)) {
    if (!trim(text).empty()) entries.emplace_back(trim(text));
  }
  return entries;
}

Json score_hotwords(std::span<const Scored> rows, std::string_view shared_list,
                    const Cleanup& normalize) {
  HotwordCounts counts;
  const HotwordList shared(shared_list, normalize);
  std::string_view listed;  // rows that follow each other often have the same
  HotwordList own(listed, normalize);
  for (const Scored& row : rows) {
    if (row.utterance.hotwords.empty() && shared_list.empty()) continue;
    if (row.utterance.hotwords != listed) {
      listed = row.utterance.hotwords;
      own = HotwordList(listed, normalize);
    }
    const std::string scored_reference = normalize(row.utterance.text);
    const std::string scored_hypothesis = normalize(row.hypothesis);
    const std::string reference = plain_words(scored_reference);
    const std::string hypothesis = plain_words(scored_hypothesis);
    const bool is_aligned = reference == scored_reference && hypothesis == scored_hypothesis;
    counts.add(find_mentions(reference, own, shared), find_mentions(hypothesis, own, shared),
               is_aligned ? row.alignment : align(reference, hypothesis, /*mixed=*/true));
  }
  return counts.to_json();
}

}  // namespace shardvox::data
