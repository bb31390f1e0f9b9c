#include "models/llm_asr/families/whisper/window_mix.h"

#include "data/augment/random.h"
#include "kernels/random.h"
#include "models/llm_asr/families/whisper/joining.h"

namespace shardvox::asr {
namespace {

// The silence after a clip varies, or the model would learn to stop by the number of its states.
constexpr int64_t kLeastPadding = data::kSampleRate / 10;
constexpr int64_t kMostPadding = data::kSampleRate * 9 / 10;

LazyExamples as_served(const SpeechLlm& llm, const data::Corpus& corpus,
                       std::span<const data::Item> batch, std::optional<std::uint64_t> key) {
  return {std::ssize(batch), [&llm, &corpus, batch, key](int64_t place) {
            Example example{corpus.at(batch[place])};
            example.turn = llm.prompt().for_training(example.utterance);
            if (key) example.random_key = kernels::combine(*key, place);
            return example;
          }};
}

}  // namespace

void WindowConfig::describe(Settings& settings) {
  settings
      .add("window.whole_share", whole_share,
           "The share of utterances that Whisper trains on padded to 30 s, as it is served. The "
           "others are encoded at their own length, which is far faster.")
      .between(0, 1);
  settings
      .add("window.finish_steps", finish_steps,
           "For this many steps at the end, that share is at least `window.finish_whole_share`.")
      .at_least(0);
  settings.add("window.finish_whole_share", finish_whole_share, "That share.").between(0, 1);
  settings
      .add("window.joined_share", joined_share,
           "The share of steps whose utterances are joined into windows with timestamps, so that "
           "Whisper keeps its timestamps and its long audio.")
      .between(0, 1);
}

void WindowConfig::check(const SpeechLlm& llm) const {
  if (*this != WindowConfig() && llm.family().unpadded_encoder == nullptr)
    throw InputError(
        "the [window] keys are for Whisper as model.pretrained; leave them out. A composed model "
        "has model.encoder_window");
}

std::vector<Example> LazyExamples::all() const {
  std::vector<Example> examples;
  examples.reserve(count);
  for (int64_t place = 0; place < count; ++place) examples.push_back(at(place));
  return examples;
}

std::vector<Example> plain_examples(const SpeechLlm& llm, const data::Corpus& corpus,
                                    std::span<const data::Item> batch,
                                    std::optional<std::uint64_t> key) {
  return as_served(llm, corpus, batch, key).all();
}

LazyExamples WindowMix::single(std::span<const data::Item> batch, std::uint64_t key,
                               int64_t whole) const {
  const int64_t count = std::ssize(batch);
  // A batch may be in order of length, so the whole ones start anywhere.
  const auto first_whole = static_cast<int64_t>(hash("first whole", key) % batch.size());
  return {count, [=, served = as_served(llm_, corpus_, batch, key)](int64_t place) {
            Example example = served.at(place);
            const bool is_whole = (place + count - first_whole) % count < whole;
            if (!is_whole)
              example.padding = kLeastPadding + data::below("padding", *example.random_key,
                                                            kMostPadding - kLeastPadding);
            return example;
          }};
}

LazyExamples WindowMix::for_step(std::span<const data::Item> batch, std::uint64_t key,
                                 int64_t steps_left) const {
  if (!applies()) return as_served(llm_, corpus_, batch, key);
  if (llm_.prompt().timestamps() != nullptr && data::happens("joined", key, config_.joined_share)) {
    // Where a window starts depends on all those before it.
    std::vector<Example> windows = join_into_windows(llm_, corpus_, batch, key);
    const int64_t count = std::ssize(windows);
    return {count, [windows = std::move(windows)](int64_t place) { return windows[place]; }};
  }
  return single(batch, key, data::round_at_random("whole", key, expected_whole(batch, steps_left)));
}

double WindowMix::expected_whole(std::span<const data::Item> batch, int64_t steps_left) const {
  double share = config_.whole_share;
  if (steps_left <= config_.finish_steps) share = std::max(share, config_.finish_whole_share);
  return share * static_cast<double>(batch.size());
}

int64_t WindowMix::most_whole(std::span<const data::Item> batch) const {
  return static_cast<int64_t>(std::ceil(expected_whole(batch, /*steps_left=*/1)));
}

int64_t WindowMix::most_samples(std::span<const data::Item> batch) const {
  int64_t samples = 0;
  for (const data::Item item : batch)
    samples += applies() ? item.samples : llm_.encoder().held_samples(item.samples);
  if (!applies()) return samples;
  const int64_t mean_padding = llm_.encoder().max_samples() - samples / std::ssize(batch);
  return samples + most_whole(batch) * mean_padding;
}

std::vector<std::vector<Example>> WindowMix::heaviest_forms(
    std::span<const data::Item> batch) const {
  constexpr std::uint64_t kAnyKey = 0;
  if (!applies()) return {plain_examples(llm_, corpus_, batch, kAnyKey)};
  std::vector<std::vector<Example>> forms{single(batch, kAnyKey, most_whole(batch)).all()};
  if (llm_.prompt().timestamps() != nullptr && config_.joined_share > 0)
    forms.push_back(join_into_windows(llm_, corpus_, batch, kAnyKey));
  return forms;
}

}  // namespace shardvox::asr
