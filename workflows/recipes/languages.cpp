#include "workflows/recipes/languages.h"

#include "data/scoring/error_rate.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "models/llm_asr/serving.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMostLookedAt = 1000;
constexpr std::size_t kClipsListenedTo = 24;
/// A model that writes this near to the transcript has surely taken the clip for its language.
constexpr double kCerOfUnderstanding = 0.35;
/// Fewer clips may be loanwords or names.
constexpr int64_t kFewestOfALanguage = 3;

struct Votes {
  int64_t heard = 0;
  int64_t understood = 0;
};

struct Verdict {
  std::string language;
  std::string reason;
  bool is_borrowed = false;
};

/// Some of those that need a language. A few words are often taken for a neighbouring one, so they
/// come from the longer half.
std::vector<data::Utterance> clips_to_listen_to(std::vector<data::Utterance> clips,
                                                const LanguageResolver& languages) {
  std::erase_if(clips, [&](const data::Utterance& each) {
    return each.text.empty() || languages.has_own(each.language);
  });
  std::ranges::stable_sort(clips, std::greater{}, &data::Utterance::samples);
  const std::size_t count = std::min(clips.size(), kClipsListenedTo);
  const std::size_t longer = std::max(count, clips.size() / 2);
  std::vector<data::Utterance> chosen;
  chosen.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    chosen.push_back(clips[i * longer / count]);
    chosen.back().language = {};
  }
  return chosen;
}

std::map<std::string, Votes> listen(const std::vector<data::Utterance>& clips,
                                    Recogniser& recogniser, const data::AudioReader& reader) {
  Transcriber transcriber = recogniser.transcriber();
  transcriber.reader = reader;
  const std::vector<Hypothesis> hypotheses =
      transcriber(clips, recogniser.engine(), recogniser.runtime());
  std::map<std::string, Votes> votes;
  for (std::size_t i = 0; i < clips.size(); ++i) {
    const std::string& language = hypotheses[i].language;
    if (!recogniser.llm().prompt().languages().has_own({.from_column = language})) continue;
    data::ErrorCounts counts;
    counts.add(data::plain_words(clips[i].text), data::plain_words(hypotheses[i].text));
    votes[language].heard += 1;
    votes[language].understood += counts.cer() < kCerOfUnderstanding ? 1 : 0;
  }
  return votes;
}

Verdict decide(const std::map<std::string, Votes>& votes, int64_t clips,
               const std::string& manifest) {
  std::vector<std::string> spoken;
  for (const auto& [language, count] : votes) {
    if (count.understood >= kFewestOfALanguage)
      spoken.push_back(fmt::format("{} in {}", language, count.heard));
  }
  if (spoken.size() > 1)
    throw InputError(
        "{} has several languages: of {} clips, the model heard {}. Give each utterance a "
        "`language`, or init a manifest for each. To train all under one, set data.language",
        manifest, clips, fmt::join(spoken, " and "));
  const auto& [language, count] = *std::ranges::max_element(votes, {}, [](const auto& vote) {
    const bool is_spoken = vote.second.understood >= kFewestOfALanguage;
    return std::pair(is_spoken, vote.second.heard);
  });
  const std::string tally = fmt::format("{} of {}", count.heard, count_of(clips, "clip"));
  const bool fits = !spoken.empty() || (count.understood > 0 && 2 * count.heard > clips);
  if (fits) return {language, "the model heard this in " + tally};
  log::warn(
      "{}: the model knows no language that fits well, so it borrows the likeliest tag, {}, which "
      "it heard in {}. If it does have this language, set data.language",
      manifest, language, tally);
  return {language, "borrowed: no language fits well, and the model heard this in " + tally,
          /*is_borrowed=*/true};
}

}  // namespace

std::vector<data::Utterance> sample_of(const data::Corpus& corpus, int64_t most,
                                       std::optional<std::size_t> manifest) {
  std::span items(corpus.pool().items);
  if (manifest) {
    const auto own = std::ranges::equal_range(
        items, *manifest, {}, [&](data::Item item) { return corpus.manifest_of(item); });
    items = {own.begin(), own.end()};
  }
  const int64_t count = std::min(most, std::ssize(items));
  std::vector<data::Utterance> sample;
  sample.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    sample.push_back(corpus.at(items[i * std::ssize(items) / count]));
  return sample;
}

bool choose_languages(ConfigBuilder& builder, Recogniser& recogniser, const data::Corpus& corpus) {
  if (builder.user_set(kLanguageKey)) return false;
  // What the model was last trained on says nothing of this speech.
  const bool inherits = !recogniser.llm().architecture().language.value_or("").empty();
  recogniser.try_to_ask(kLanguageKey, "");
  if (inherits) builder.choose(kLanguageKey, "", "not the one that the model was last trained on");
  if (!recogniser.llm().prompt().detects_language()) return false;

  const data::DataConfig& config = builder.config().data;
  std::map<std::size_t, Verdict> verdicts;
  std::set<std::string> languages;
  for (std::size_t entry = 0; entry < config.train.size(); ++entry) {
    const std::vector<data::Utterance> clips = clips_to_listen_to(
        sample_of(corpus, kMostLookedAt, entry), recogniser.llm().prompt().languages());
    if (clips.empty()) continue;
    const std::map<std::string, Votes> votes =
        listen(clips, recogniser, config.read.index.audio_reader());
    if (votes.empty()) continue;
    verdicts[entry] = decide(votes, std::ssize(clips), config.train[entry].path);
    languages.insert(verdicts[entry].language);
  }
  if (languages.size() == 1) {
    const Verdict& verdict = verdicts.begin()->second;
    builder.choose(kLanguageKey, verdict.language, verdict.reason);
  } else if (languages.size() > 1) {
    std::vector<data::WeightedManifest> entries = config.train;
    for (const auto& [entry, verdict] : verdicts) entries[entry].language = verdict.language;
    builder.choose("data.train", shardvox::write_setting(entries),
                   "each in the language that the model heard");
  }
  return !verdicts.empty() &&
         std::ranges::all_of(verdicts | std::views::values, &Verdict::is_borrowed);
}

}  // namespace shardvox::asr
