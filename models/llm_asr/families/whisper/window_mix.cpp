#include "models/llm_asr/families/whisper/window_mix.h"

#include "data/augment/random.h"
#include "models/llm_asr/families/whisper/joining.h"

namespace shardvox::asr {
namespace {

// The silence after a clip varies, or the model would learn to stop by the number of its states.
constexpr int64_t kLeastPadding = data::kSampleRate / 10;
constexpr int64_t kMostPadding = data::kSampleRate * 9 / 10;

class WindowMix final : public ExampleBuilder {
 public:
  WindowMix(const SpeechLlm& llm, const data::Corpus& corpus, const WindowOptions& options)
      : ExampleBuilder(llm, corpus), options_(options) {}

  LazyExamples for_step(std::span<const data::Item> batch, std::uint64_t key,
                        int64_t steps_left) const override {
    if (data::happens("joined", key, options_.joined_share)) {
      // Where a window starts depends on all those before it.
      std::vector<Example> windows =
          join_into_windows(llm(), corpus(), batch, options_.earlier_text_share, key);
      const int64_t count = std::ssize(windows);
      return {count, [windows = std::move(windows)](int64_t index) { return windows[index]; }};
    }
    const int64_t whole = data::round_at_random("whole", key, expected_whole(batch, steps_left));
    return one_for_each(batch, key, whole);
  }

  std::vector<std::vector<Example>> heaviest_forms(
      std::span<const data::Item> batch) const override {
    std::vector<std::vector<Example>> forms{one_for_each(batch, kAnyKey, most_whole(batch)).all()};
    if (options_.joined_share > 0) {
      const double all_or_none = std::ceil(options_.earlier_text_share);
      forms.push_back(join_into_windows(llm(), corpus(), batch, all_or_none, kAnyKey));
    }
    return forms;
  }

  int64_t most_samples(std::span<const data::Item> batch) const override {
    int64_t samples = 0;
    for (const data::Item item : batch) samples += item.samples;
    const int64_t mean_padding = llm().encoder().max_samples() - samples / std::ssize(batch);
    return samples + most_whole(batch) * mean_padding;
  }

  Turn turn_like(const Turn& original, const data::Utterance& utterance) const override {
    if (!original.timed) return ExampleBuilder::turn_like(original, utterance);
    return TimedPrompt::of(llm()).for_timed_training(utterance, /*text=*/{}, /*earlier=*/{});
  }

 private:
  /// How many of a batch's utterances are padded to the whole window, on average.
  double expected_whole(std::span<const data::Item> batch, int64_t steps_left) const {
    double share = options_.whole_share;
    if (steps_left <= options_.finish_steps) share = std::max(share, options_.finish_whole_share);
    return share * static_cast<double>(batch.size());
  }

  int64_t most_whole(std::span<const data::Item> batch) const {
    return static_cast<int64_t>(std::ceil(expected_whole(batch, /*steps_left=*/1)));
  }

  /// An example for each utterance: `whole` of them in the whole window, and the others at their
  /// own length.
  LazyExamples one_for_each(std::span<const data::Item> batch, std::uint64_t key,
                            int64_t whole) const {
    const int64_t count = std::ssize(batch);
    // A batch may be in order of length, so the whole ones start anywhere.
    const auto first_whole = static_cast<int64_t>(hash("first whole", key) % batch.size());
    return {count, [=, served = as_served(llm(), corpus(), batch, key)](int64_t index) {
              Example example = served.at(index);
              const bool is_whole = (index + count - first_whole) % count < whole;
              if (!is_whole)
                example.padding = kLeastPadding + data::below("padding", *example.random_key,
                                                              kMostPadding - kLeastPadding);
              return example;
            }};
  }

  WindowOptions options_;
};

}  // namespace

void WindowOptions::describe(Settings& settings) {
  settings
      .add("window.whole_share", whole_share,
           "The share of utterances that Whisper trains on padded to 30 s, as it is served. The "
           "others are encoded at their own length, which is far faster.")
      .between(0, 1);
  settings
      .add("window.finish_steps", finish_steps,
           "For this many steps at the end of a run, `window.finish_whole_share` applies.")
      .at_least(0);
  settings
      .add("window.finish_whole_share", finish_whole_share,
           "The least share of utterances that are padded to 30 s in the last "
           "`window.finish_steps` steps.")
      .between(0, 1);
  settings
      .add("window.joined_share", joined_share,
           "The share of steps whose utterances are joined into windows with timestamps, so that "
           "Whisper keeps its timestamps and its long audio.")
      .between(0, 1);
  settings
      .add("window.earlier_text_share", earlier_text_share,
           "The share of joined windows that are given the transcripts before theirs in the "
           "manifest, with timestamps, as other runtimes give them in long audio.")
      .between(0, 1)
      .former_default = 0.0;
}

std::unique_ptr<ExampleBuilder> make_window_mix(const SpeechLlm& llm, const data::Corpus& corpus,
                                                const FamilyOptions& options) {
  return std::make_unique<WindowMix>(llm, corpus, options.get<WindowOptions>());
}

}  // namespace shardvox::asr
