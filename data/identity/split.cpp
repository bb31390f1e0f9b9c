#include "data/identity/split.h"

#include <cmath>
#include <ranges>
#include <unordered_set>

#include "engine/base/hash.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr double kNever = 2;  // a draw is below 1

double draw_of(std::uint64_t key) {
  return std::ldexp(static_cast<double>(hash("held out", key)), -64);
}

std::string speaker_of(const Corpus& corpus, Item item) {
  const Utterance utterance = corpus.at(item);
  if (utterance.speaker.empty())
    throw InputError("{}: data.valid_by_speaker needs a speaker for each utterance",
                     utterance.where());
  return utterance.speaker;
}

/// A speaker who has much of the corpus is never drawn, unless all have.
std::vector<double> draws_by_speaker(const Corpus& corpus, double share) {
  constexpr double kLargestShare = 1.0 / 3;
  std::vector<std::uint64_t> speakers;
  std::map<std::uint64_t, double> clips;
  for (const Item item : corpus.pool().items) {
    speakers.push_back(hash(without_speed_mark(speaker_of(corpus, item))));
    clips[speakers.back()] += 1;
  }
  const double fewest = std::ranges::min(clips | std::views::values);
  const double most =
      std::max(fewest, std::max(kLargestShare, 2 * share) * static_cast<double>(corpus.size()));
  std::vector<double> draws;
  draws.reserve(speakers.size());
  for (const std::uint64_t speaker : speakers)
    draws.push_back(clips.at(speaker) > most ? kNever : draw_of(speaker));
  return draws;
}

std::vector<double> draws_by_utterance(std::span<const SpeechSpan> spans) {
  std::vector<double> draws;
  draws.reserve(spans.size());
  for (const SpeechSpan& span : spans) draws.push_back(draw_of(span.key()));
  return draws;
}

/// Those with a draw below `limit`, those with one of the `keys`, and their copies.
Selection drawn(std::span<const SpeechSpan> spans, const std::vector<double>& draws, double limit,
                std::unordered_set<std::uint64_t> keys) {
  for (std::size_t item = 0; item < spans.size(); ++item) {
    if (draws[item] < limit) keys.insert(spans[item].key());
  }
  Selection chosen;
  chosen.reserve(spans.size());
  for (const SpeechSpan& span : spans) chosen.push_back(keys.contains(span.key()));
  return chosen;
}

void require_some_left(const Selection& chosen, const DataConfig& config) {
  if (std::ranges::count(chosen, false) > 0) return;
  if (config.valid_by_speaker)
    throw InputError("data.valid_by_speaker leaves none of the speakers to train on; turn it off");
  throw InputError("data.valid_fraction leaves none of the {} utterances to train on; lower it",
                   chosen.size());
}

Selection choose_rows(const Corpus& corpus, std::size_t wanted) {
  // Selection sampling: each has the chance `wanted` in the number that are left.
  Selection chosen;
  for (const Item item : corpus.pool().items) {
    const std::size_t left = corpus.pool().items.size() - chosen.size();
    chosen.push_back(kernels::combine(0, item.index) % left < wanted);
    if (chosen.back()) wanted -= 1;
  }
  return chosen;
}

Selection choose_speakers_by_count(const Corpus& corpus, std::size_t wanted) {
  const std::vector<Item>& items = corpus.pool().items;
  std::map<std::uint64_t, std::vector<std::size_t>> by_speaker;  // in the order of their hashes
  for (std::size_t i = 0; i < items.size(); ++i)
    by_speaker[hash(speaker_of(corpus, items[i]))].push_back(i);
  const auto clips = [](const auto& speaker) { return speaker.second.size(); };
  const std::size_t fewest = clips(*std::ranges::min_element(by_speaker, {}, clips));
  const std::size_t most = std::max(2 * wanted, fewest);

  Selection chosen(items.size());
  std::size_t count = 0;
  for (const auto& [speaker, indices] : by_speaker) {
    if (count >= wanted) break;
    if (count + indices.size() > most) continue;
    for (const std::size_t index : indices) chosen[index] = true;
    count += indices.size();
  }
  return chosen;
}

}  // namespace

Selection choose_held_out(const Corpus& corpus, const DataConfig& config,
                          const SpeechRecord& earlier) {
  const std::vector<SpeechSpan> spans = corpus.spans();
  std::vector<double> draws = config.valid_by_speaker
                                  ? draws_by_speaker(corpus, config.valid_fraction)
                                  : draws_by_utterance(spans);
  std::unordered_set<std::uint64_t> held_earlier;
  for (const SpeechSpan& span : earlier.held_out) held_earlier.insert(span.key());
  const auto choose_below = [&](double limit) {
    Selection chosen = drawn(spans, draws, limit, held_earlier);
    if (earlier.trained.empty()) return chosen;
    const Selection trained = OverlapFinder(corpus, spans, chosen).own_items_in(earlier.trained);
    for (std::size_t item = 0; item < chosen.size(); ++item) {
      if (!trained[item]) continue;
      chosen[item] = false;
      draws[item] = kNever;
    }
    return chosen;
  };

  Selection chosen = choose_below(config.valid_fraction);
  if (std::ranges::count(chosen, true) == 0) {
    choose_below(kNever);  // which rules out all that was trained on
    const double closest = std::ranges::min(draws);
    if (closest < kNever) chosen = choose_below(std::nextafter(closest, kNever));
  }
  require_some_left(chosen, config);
  return chosen;
}

Selection choose_held_out_by_row(const Corpus& corpus, const DataConfig& config) {
  const std::size_t wanted = std::max<int64_t>(
      1, std::llround(config.valid_fraction * static_cast<double>(corpus.size())));
  Selection chosen = config.valid_by_speaker ? choose_speakers_by_count(corpus, wanted)
                                             : choose_rows(corpus, wanted);
  require_some_left(chosen, config);
  return chosen;
}

}  // namespace shardvox::data
