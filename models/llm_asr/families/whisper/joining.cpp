#include "models/llm_asr/families/whisper/joining.h"

#include "data/augment/random.h"
#include "engine/base/hash.h"
#include "kernels/random.h"
#include "models/llm_asr/prompts/hotwords.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kLongestPause = data::kSampleRate * 8 / 10;
constexpr double kLongestOwnPause = 3;  // seconds; a longer one may hold speech with no transcript
// About three windows fill the room that a prompt has for earlier text.
constexpr int64_t kMostEarlierWindows = 4;

double in_seconds(int64_t samples) {
  return static_cast<double>(samples) / data::kSampleRate;
}

auto recording_of(const data::AudioSource& audio) {
  return std::tie(audio.path, audio.offset, audio.column, audio.row_group, audio.row,
                  audio.channel);
}

bool follows(const data::Utterance& before, const data::Utterance& after) {
  const data::AudioSource& first = before.audio;
  const data::AudioSource& second = after.audio;
  const double pause = second.start - first.end;
  return first.end >= 0 && recording_of(first) == recording_of(second) && pause >= 0 &&
         pause <= kLongestOwnPause;
}

/// Adds the segments that follow `item` in its recording, up to about `samples` in all.
void add_neighbours(std::vector<Spoken>& speech, const data::Corpus& corpus, data::Item item,
                    int64_t samples) {
  const std::vector<data::Item>& items = corpus.pool().items;
  auto next = std::ranges::upper_bound(items, item.index, {}, &data::Item::index);
  samples -= item.samples;
  for (; next != items.end() && samples > 0; ++next) {
    // The speech of one that is held out or left out would have no text.
    const bool one_is_missing = next->index != std::prev(next)->index + 1;
    if (one_is_missing) return;
    const data::Utterance utterance = corpus.at(*next);
    data::Utterance& before = speech.back().utterance;
    if (!follows(before, utterance)) return;
    const int64_t pause =
        std::llround((utterance.audio.start - before.audio.end) * data::kSampleRate);
    before.audio.end = utterance.audio.start;  // so that the pause has the recording's own sound
    speech.push_back({utterance, pause, next->index});
    samples -= pause + utterance.samples;
  }
}

const data::Language& language_of(const data::Utterance& utterance) {
  return utterance.language;
}

/// The training utterances before `first`, as if they had been decoded in the windows before its
/// own. They go round the corpus's end, and stop at another language.
std::vector<Segment> segments_before(const Spoken& first, const data::Corpus& corpus,
                                     int64_t window_samples, std::uint64_t key) {
  const std::vector<data::Item>& items = corpus.pool().items;
  const int64_t count = std::ssize(items);
  const int64_t own =
      std::ranges::lower_bound(items, first.index, {}, &data::Item::index) - items.begin();
  int64_t windows_left = 1 + data::below("earlier windows", key, kMostEarlierWindows);
  std::vector<Segment> segments;
  int64_t end = window_samples;
  for (int64_t back = 1; back < count; ++back) {
    const data::Utterance utterance = corpus.at(items[(own + count - back) % count]);
    if (language_of(utterance) != language_of(first.utterance)) break;
    end -= data::below("earlier pause", kernels::combine(key, back), kLongestPause);
    if (end < utterance.samples) {
      windows_left -= 1;
      if (windows_left == 0) break;
      end = window_samples;
    }
    const int64_t start = std::max<int64_t>(0, end - utterance.samples);
    if (!utterance.text.empty())
      segments.push_back({in_seconds(start), in_seconds(end), utterance.text});
    end = start;
  }
  std::ranges::reverse(segments);
  return segments;
}

/// One window, as it fills.
class Window {
 public:
  Window(const TimedPrompt& prompt, WindowRoom room, const data::Utterance& first,
         std::vector<Segment> earlier, const std::string& earlier_text)
      : prompt_(prompt), room_(room), earlier_(std::move(earlier)), example_{first} {
    example_.utterance.samples = 0;
    if (first.context().empty() && earlier_.empty()) example_.utterance.set_context(earlier_text);
  }

  /// Returns false if it does not fit. If the window then has a part of its audio, the text says
  /// so.
  bool add(const Spoken& spoken) {
    const data::Utterance& utterance = spoken.utterance;
    const bool is_first = example_.clips.empty();
    if (language_of(utterance) != language_of(example_.utterance)) return false;
    const int64_t room = room_.samples;
    const int64_t pause =
        is_first ? std::min({spoken.pause, kLongestPause, room - utterance.samples}) : spoken.pause;
    const int64_t start = example_.utterance.samples + pause;
    const int64_t end = start + utterance.samples;
    if (start >= room) return false;

    TimedText text = text_;
    const bool has_speech = !utterance.text.empty();
    if (has_speech && end > room) {
      text.unfinished_from = in_seconds(start);
    } else if (has_speech) {
      text.segments.push_back({in_seconds(start), in_seconds(end), utterance.text});
    }
    data::Utterance whole = example_.utterance;
    if (!has_hotwords(whole, utterance.hotwords)) add_hotwords(whole, utterance.hotwords);
    Turn turn = prompt_.for_timed_training(whole, text, earlier_);
    if (std::ssize(turn.before) + std::ssize(turn.answer) > room_.tokens) return false;

    text_ = std::move(text);
    example_.utterance = std::move(whole);
    example_.turn = std::move(turn);
    example_.clips.push_back({utterance, start});
    example_.utterance.samples = std::min(end, room);
    return end <= room;
  }

  const Example& example() const { return example_; }

  std::string text() const {
    std::string all;
    for (const Segment& segment : text_.segments) all += (all.empty() ? "" : " ") + segment.text;
    return all;
  }

 private:
  const TimedPrompt& prompt_;
  WindowRoom room_;
  std::vector<Segment> earlier_;
  Example example_;
  TimedText text_;
};

}  // namespace

std::vector<Example> cut_into_windows(std::vector<Spoken> speech, const TimedPrompt& prompt,
                                      WindowRoom room, const EarlierSegments& earlier,
                                      std::uint64_t key) {
  std::ranges::stable_sort(speech, {},
                           [](const Spoken& spoken) { return language_of(spoken.utterance); });

  std::vector<Example> examples;
  std::string earlier_text;
  auto next = speech.begin();
  while (next != speech.end()) {
    const std::uint64_t own_key = kernels::combine(key, examples.size());
    const bool keeps_language =
        !examples.empty() && language_of(examples.back().utterance) == language_of(next->utterance);
    const bool hears_earlier_text = keeps_language && hash("earlier text", own_key) % 2 == 0;
    Window window(prompt, room, next->utterance, earlier(*next, own_key),
                  hears_earlier_text ? earlier_text : "");
    const auto first = next;
    while (next != speech.end() && window.add(*next)) ++next;
    if (next == first) {  // its text fills the context even without timestamps
      examples.push_back({next->utterance, prompt.for_training(next->utterance)});
      ++next;
    } else {
      examples.push_back(window.example());
    }
    examples.back().random_key = own_key;
    earlier_text = window.text();
  }
  return examples;
}

std::vector<Example> join_into_windows(const SpeechLlm& llm, const data::Corpus& corpus,
                                       std::span<const data::Item> batch, double earlier_share,
                                       std::uint64_t key) {
  std::vector<Spoken> speech;
  for (const data::Item item : batch) {
    const std::uint64_t pause = hash("pause", kernels::combine(key, speech.size())) % kLongestPause;
    speech.push_back({corpus.at(item), static_cast<int64_t>(pause), item.index});
    if (speech.size() == 1) add_neighbours(speech, corpus, item, llm.encoder().max_samples());
  }
  const WindowRoom room{llm.encoder().max_samples(), llm.decoder().context()};
  const auto earlier = [&](const Spoken& first, std::uint64_t own_key) -> std::vector<Segment> {
    // The user's own context must not be pushed out of the prompt.
    const bool is_free = first.utterance.context().empty();
    if (!is_free || !data::happens("earlier segments", own_key, earlier_share)) return {};
    return segments_before(first, corpus, room.samples, own_key);
  };
  return cut_into_windows(std::move(speech), TimedPrompt::of(llm), room, earlier, key);
}

}  // namespace shardvox::asr
