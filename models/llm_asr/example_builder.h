#pragma once

#include "data/corpus/corpus.h"
#include "models/llm_asr/example.h"

namespace shardvox::asr {

class SpeechLlm;

/// A step's examples, each of which is made only if it is asked for.
struct LazyExamples {
  int64_t count = 0;
  std::function<Example(int64_t)> at;

  std::vector<Example> all() const;
};

/// An example for each utterance, as the model will be served. With a key, they are augmented. The
/// arguments must outlive the result.
LazyExamples as_served(const SpeechLlm& llm, const data::Corpus& corpus,
                       std::span<const data::Item> batch, std::optional<std::uint64_t> key);

/// All of as_served(), without augmentation.
std::vector<Example> plain_examples(const SpeechLlm& llm, const data::Corpus& corpus,
                                    std::span<const data::Item> batch);

/// A family's way to turn a global batch into training examples. This base class trains a model
/// as_served(). Each choice must follow from the step's key, so that all ranks make the same. Const
/// methods suit any thread.
class ExampleBuilder {
 public:
  /// The arguments must outlive it.
  ExampleBuilder(const SpeechLlm& llm, const data::Corpus& corpus) : llm_(llm), corpus_(corpus) {}
  virtual ~ExampleBuilder() = default;

  /// `steps_left` counts this step too. `batch` must outlive the result.
  virtual LazyExamples for_step(std::span<const data::Item> batch, std::uint64_t key,
                                int64_t steps_left) const;
  /// The forms of a batch among which one takes the most memory.
  virtual std::vector<std::vector<Example>> heaviest_forms(std::span<const data::Item> batch) const;
  /// About how much audio the heaviest form of a batch has, with its padding.
  virtual int64_t most_samples(std::span<const data::Item> batch) const;
  /// A training turn in the form of `original`, for an example whose utterance augmentation has
  /// changed. That example has no clips.
  virtual Turn turn_like(const Turn& original, const data::Utterance& utterance) const;

 protected:
  static constexpr std::uint64_t kAnyKey = 0;

  const SpeechLlm& llm() const { return llm_; }
  const data::Corpus& corpus() const { return corpus_; }

 private:
  const SpeechLlm& llm_;
  const data::Corpus& corpus_;
};

}  // namespace shardvox::asr
