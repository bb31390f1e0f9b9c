#pragma once

#include "data/augment/rare_words.h"
#include "data/batches/team.h"
#include "models/llm_asr/speech_llm.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// Turns a global batch into training examples, with all the augmentation that changes their number
/// or their text. Each choice follows from the step's key, so all ranks make the same. Const
/// methods suit any thread.
class ExampleMaker {
 public:
  /// The arguments must outlive it.
  ExampleMaker(const RunConfig& config, const SpeechLlm& llm, const data::Corpus& corpus);

  /// The examples that fall to `team`. `steps_left` counts this step too.
  std::vector<Example> for_step(std::span<const data::Item> batch, std::uint64_t key,
                                int64_t steps_left, const data::Team& team) const;
  /// The forms of a batch among which one takes the most memory, as long as augmentation can make
  /// them.
  std::vector<std::vector<Example>> heaviest_forms(std::span<const data::Item> batch) const;
  /// Ranks batches by the audio of their heaviest_forms().
  int64_t most_samples(std::span<const data::Item> batch) const {
    return builder_->most_samples(batch);
  }

 private:
  /// How many examples of no speech go with that many of speech, on average.
  double expected_no_speech(int64_t spoken) const;
  /// An example of no speech with the length, language and form of `original`.
  Example without_speech(const Example& original, std::uint64_t key) const;
  bool takes_hotwords(const Example& example) const;
  void replace_if_it_fits(Example& example, const data::Utterance& utterance) const;

  const data::Augmentation& config_;
  const SpeechLlm& llm_;
  std::unique_ptr<ExampleBuilder> builder_;
  std::optional<data::RareWords> rare_words_;
};

/// An example's samples when it is played at `speed`. Joined clips keep their own speed, and so
/// does an example that would no longer fit the model.
int64_t samples_at_speed(const SpeechLlm& llm, const Example& example, double speed);

}  // namespace shardvox::asr
