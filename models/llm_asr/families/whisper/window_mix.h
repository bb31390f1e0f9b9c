// Whisper is served with every utterance padded to a window of 30 s, which for short clips is
// mostly wasted work. So training mixes three kinds of example.
#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

struct WindowConfig {
  double whole_share = 0.02;
  int64_t finish_steps = 8;
  double finish_whole_share = 0.25;
  double joined_share = 0.1;

  void describe(Settings& settings);
  /// Throws InputError if these were set for a model that has no use for them.
  void check(const SpeechLlm& llm) const;
  bool operator==(const WindowConfig&) const = default;
};

/// A step's examples, each of which is made only if it is asked for.
struct LazyExamples {
  int64_t count = 0;
  std::function<Example(int64_t)> at;

  std::vector<Example> all() const;
};

/// Turns a global batch into examples. Each choice follows from the step's key, so all ranks make
/// the same. Const methods suit any thread.
class WindowMix {
 public:
  /// The arguments must outlive it.
  WindowMix(const WindowConfig& config, const SpeechLlm& llm, const data::Corpus& corpus)
      : config_(config), llm_(llm), corpus_(corpus) {}

  /// `steps_left` counts this step too. `batch` must outlive the result.
  LazyExamples for_step(std::span<const data::Item> batch, std::uint64_t key,
                        int64_t steps_left) const;
  /// The forms of a batch among which one takes the most memory.
  std::vector<std::vector<Example>> heaviest_forms(std::span<const data::Item> batch) const;
  /// About how much audio the heaviest of them has, with its padding.
  int64_t most_samples(std::span<const data::Item> batch) const;

 private:
  bool applies() const { return llm_.family().unpadded_encoder != nullptr; }
  /// How many of a batch's utterances are padded to the whole window, on average and at most.
  double expected_whole(std::span<const data::Item> batch, int64_t steps_left) const;
  int64_t most_whole(std::span<const data::Item> batch) const;
  /// An example for each utterance: `whole` of them in the whole window, and the others at their
  /// own length.
  LazyExamples single(std::span<const data::Item> batch, std::uint64_t key, int64_t whole) const;

  const WindowConfig& config_;
  const SpeechLlm& llm_;
  const data::Corpus& corpus_;
};

/// An example for each utterance, as the model will be served. With a key, they are augmented.
std::vector<Example> plain_examples(const SpeechLlm& llm, const data::Corpus& corpus,
                                    std::span<const data::Item> batch,
                                    std::optional<std::uint64_t> key = {});

}  // namespace shardvox::asr
